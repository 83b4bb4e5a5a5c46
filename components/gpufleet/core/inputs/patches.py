"""Applies Kustomize's merge patches and metadata to an object, and keeps the place of each key."""

import re
from collections.abc import Mapping
from typing import Any

from gpufleet.core.helm_yaml import Located
from gpufleet.core.patterns import regex
from gpufleet.core.values import Values, lookup, mappings_in, merge

_PLAIN_NAME = regex(r"[\w-]+")
_SELECTOR_TERM = regex(r"\s*(!?)([\w./-]+)\s*(?:(==?|!=)\s*([\w.-]*))?\s*")


def merged(base: Any, patch: Any) -> Any:
    """Applies a strategic merge patch as for a custom resource: lists replace, and null deletes."""
    if not isinstance(patch, Located):
        return patch
    is_fresh = not isinstance(base, Located) or patch.get("$patch") == "replace"
    old = Located(patch.start) if is_fresh else base
    result = Located(old.start)
    result.end_line = patch.end_line if is_fresh else old.end_line
    for key, value in old.items():
        if key not in patch:
            result.put(key, value, old.places[key])
    for key, value in patch.items():
        if key != "$patch" and value is not None and not deletes(value):
            result.put(key, merged(old.get(key), value), patch.places[key])
    result.repeated = tuple(key for key in (*old.repeated, *patch.repeated) if key in result)
    return result


def deletes(patch: Any) -> bool:
    return isinstance(patch, Mapping) and patch.get("$patch") == "delete"


def added_metadata(kustomization: Mapping[str, Any], name: str, earlier: Values) -> Values:
    """Adds the name affixes, namespace, labels and annotations of a kustomization to `earlier`."""
    prefix, suffix = (kustomization.get(key) or "" for key in ("namePrefix", "nameSuffix"))
    added = merge(earlier, {"name": f"{prefix}{earlier.get('name', name)}{suffix}"})
    pairs = [entry.get("pairs") for entry in mappings_in(kustomization.get("labels"))]
    fields = [
        ("namespace", kustomization.get("namespace")),
        ("annotations", kustomization.get("commonAnnotations")),
        *(("labels", labels) for labels in (*pairs, kustomization.get("commonLabels"))),
    ]
    for key, value in fields:
        added = merge(added, {key: value}) if value else added
    return added


def is_selected(item: Mapping[str, Any], added: Values, target: Mapping[str, Any]) -> bool | None:
    """Whether a patch's target selects the object. None if that cannot be worked out."""
    group, _, version = str(item.get("apiVersion")).rpartition("/")
    fixed = {"kind": item.get("kind"), "group": group, "version": version}
    verdicts = [_matches(str(target[key]), str(it)) for key, it in fixed.items() if target.get(key)]
    if False in verdicts:
        return False
    written = item["metadata"] if isinstance(item.get("metadata"), Mapping) else {}
    now = merge(written, added)
    # An object with no namespace matches any, since Flux or Argo CD may set it.
    for key in ("name", "namespace") if now.get("namespace") else ("name",):
        if target.get(key):
            # Kustomize matches both the original name or namespace and the current one.
            old, new = (_matches(str(target[key]), str(it.get(key))) for it in (written, now))
            verdicts.append(old or new)
    for key, field in (("labelSelector", "labels"), ("annotationSelector", "annotations")):
        if target.get(key):
            verdicts += (_meets(term, now.get(field)) for term in str(target[key]).split(","))
    return False if False in verdicts else None if None in verdicts else True


def _matches(pattern: str, text: str) -> bool | None:
    if pattern == text or _PLAIN_NAME.fullmatch(pattern):
        return pattern == text
    # Python's matching can take for ever on nested repeats, where Go's cannot.
    if re.search(r"\)[*+{]", pattern) or sum(map(pattern.count, "*+?{")) > 3:
        return None
    try:
        return bool(re.fullmatch(pattern, text[:253]))
    except re.error:
        return None


def _meets(term: str, labels: Any) -> bool | None:
    """Whether the labels meet one term of a selector. None if the term is not understood."""
    if not (match := _SELECTOR_TERM.fullmatch(term)):
        return None
    negation, key, operator, value = match.groups()
    own = lookup(labels, [key])
    if not operator:
        return (own is None) == bool(negation)
    return (own is not None and str(own).lower() == value.lower()) != (operator == "!=")
