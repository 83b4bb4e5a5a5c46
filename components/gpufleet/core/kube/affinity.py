"""Whether a pod's node selector and required affinity admit a node, by the node's labels."""

from collections.abc import Mapping
from typing import Any

from gpufleet.core.values import has_placeholder, lookup, mappings_in

_TERMS = "nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms"


def required_terms(affinity: Any) -> list[Mapping[str, Any]]:
    return mappings_in(lookup(affinity, _TERMS))


def selects(pod_spec: Mapping[str, Any], labels: Mapping[str, str]) -> bool:
    """Whether the pod may run on a live node, all of whose labels are known."""
    selector = pod_spec.get("nodeSelector") or {}
    return selector.items() <= labels.items() and admits(pod_spec.get("affinity"), labels) is True


def admits(affinity: Any, labels: Mapping[str, str]) -> bool | None:
    """Whether the affinity admits the node, or None if that depends on an unknown label."""
    terms = [
        {_meets(item, labels) for item in mappings_in(term.get("matchExpressions"))}
        for term in required_terms(affinity)
    ]
    possible = [term for term in terms if False not in term]
    if not terms or any(None not in term for term in possible):
        return True
    return None if possible else False


def _meets(requirement: Mapping[str, Any], labels: Mapping[str, str]) -> bool | None:
    operator, listed = str(requirement.get("operator")), requirement.get("values")
    value = labels.get(str(requirement.get("key")))
    if has_placeholder(requirement):
        return True
    if value is None:
        return True if operator in ("NotIn", "DoesNotExist") else None
    if operator in ("In", "NotIn"):
        return (isinstance(listed, list) and value in listed) == (operator == "In")
    if operator in ("Gt", "Lt"):
        return _compares(value, operator, listed)
    return operator != "DoesNotExist"


def _compares(value: str, operator: str, listed: Any) -> bool:
    """The scheduler passes over a node whose label is not an integer."""
    try:
        [bound] = map(int, listed)
        return int(value) > bound if operator == "Gt" else int(value) < bound
    except (TypeError, ValueError):
        return False
