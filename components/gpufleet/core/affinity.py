"""Whether a pod's required node affinity admits a node of which only some labels are known."""

from collections.abc import Mapping
from typing import Any

from gpufleet.core.value_types import has_placeholder
from gpufleet.core.values import lookup, mappings_in

_TERMS = "nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms"


def admits(affinity: Any, labels: Mapping[str, str]) -> bool | None:
    """None if that takes a label which the node is not known to have."""
    terms = [
        {_meets(item, labels) for item in mappings_in(term.get("matchExpressions"))}
        for term in mappings_in(lookup(affinity, _TERMS))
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
    return operator != "DoesNotExist"
