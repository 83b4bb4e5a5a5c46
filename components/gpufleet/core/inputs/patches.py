"""Applies Kustomize's two kinds of patch to an object, and keeps the place of each key."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import jsonpatch
import jsonpointer

from gpufleet.core.helm_yaml import Located, Place
from gpufleet.core.inputs.files import Unreadable
from gpufleet.core.inputs.layers import place_in
from gpufleet.core.inputs.templates import with_text_changed
from gpufleet.core.patterns import regex
from gpufleet.core.values import Values, lookup, mappings_in, merge
from gpufleet.core.yaml_text import MAX_DEPTH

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


def with_operations(item: Located, operations: Sequence[Any], place: Place) -> Located:
    """Applies a JSON patch. Raises Unreadable."""
    result: Located = with_text_changed(item, str)
    for operation in operations:
        at = place_in(operation, "value", place_in(operation, "path", place))
        try:
            _apply(result, with_text_changed(operation, str), at)
        except (jsonpatch.JsonPatchException, jsonpointer.JsonPointerException) as error:
            # The library's message would quote the values, which may be secret.
            reason = f"the patch does not apply at {lookup(operation, 'path')}."
            raise Unreadable(at, reason) from error
    return result


def _apply(item: Located, operation: Any, place: Place) -> None:
    path = lookup(operation, "path")
    is_valid = isinstance(path, str) and path and isinstance(operation.get("from", ""), str)
    # `copy` is refused, because each one could double the object's size without any limit.
    if not is_valid or path.count("/") > MAX_DEPTH or operation.get("op") == "copy":
        raise jsonpatch.InvalidJsonPatch
    parent, key = jsonpointer.JsonPointer(path).to_last(item)
    if not isinstance(parent, Located | list):
        raise jsonpatch.JsonPatchConflict
    if operation.get("op") == "replace" and isinstance(parent, Located):
        operation = {**operation, "op": "add"}  # Kustomize replaces a missing key too.
    jsonpatch.apply_patch(item, [operation], in_place=True)
    if isinstance(parent, Located):
        parent.places[str(key)] = place
        parent.repeated = tuple(name for name in parent.repeated if name in parent)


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
