"""Whether a pod's node selector and required affinity admit a node, by its labels and name."""

from collections.abc import Mapping
from typing import Any

from gpufleet.core.values import Placeholder, holds, lookup, mappings_in, nested

_TERMS = "nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms"


def node_affinity(*terms: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a pod's `affinity` for the nodes that match any of these terms."""
    return nested(_TERMS, [*terms])


def required_terms(affinity: Any) -> list[Mapping[str, Any]]:
    return mappings_in(lookup(affinity, _TERMS))


def named_node(affinity: Any) -> str | None:
    """The node for which the DaemonSet controller made a pod, which it names in the affinity."""
    terms = required_terms(affinity)
    names = (item.get("values") for it in terms for item in mappings_in(it.get("matchFields")))
    return next((str(found[0]) for found in names if isinstance(found, list) and found), None)


def selects(
    pod_spec: Mapping[str, Any], labels: Mapping[str, str], name: str | None = None
) -> bool:
    """Whether the pod may run on a live node, all of whose labels are known."""
    selector = pod_spec.get("nodeSelector") or {}
    is_labelled = selector.items() <= labels.items()
    return is_labelled and admits(pod_spec.get("affinity"), labels, name) is True


def admits(affinity: Any, labels: Mapping[str, str], name: str | None = None) -> bool | None:
    """Whether the affinity admits the node, or None if that depends on an unknown label or name."""
    fields = {"metadata.name": name} if name else {}
    terms = [_verdicts(term, labels, fields) for term in required_terms(affinity)]
    possible = [term for term in terms if False not in term]
    if not terms or any(None not in term for term in possible):
        return True
    return None if possible else False


def _verdicts(
    term: Mapping[str, Any], labels: Mapping[str, str], fields: Mapping[str, str]
) -> set[bool | None]:
    expressions, of_fields = term.get("matchExpressions"), term.get("matchFields")
    if not (expressions or of_fields):
        return {False}  # To the scheduler, an empty term matches no node.
    return {
        *(meets(item, labels) for item in mappings_in(expressions)),
        *(meets(item, fields) for item in mappings_in(of_fields)),
    }


def meets(requirement: Mapping[str, Any], labels: Mapping[str, str]) -> bool | None:
    """Whether labels meet one expression, or None if it needs a label that is not among them."""
    operator, listed = str(requirement.get("operator")), requirement.get("values")
    value = labels.get(str(requirement.get("key")))
    if holds(requirement, Placeholder):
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
    except (TypeError, ValueError, OverflowError):
        return False
