"""Applies a JSON patch as Kustomize does, and keeps the place of each key."""

from collections.abc import Sequence
from typing import Any

import jsonpatch
import jsonpointer

from gpufleet.core.helm_yaml import Located, Place
from gpufleet.core.inputs.files import Unreadable
from gpufleet.core.inputs.layers import place_in
from gpufleet.core.inputs.templates import with_text_changed
from gpufleet.core.values import lookup
from gpufleet.core.yaml_text import MAX_DEPTH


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
