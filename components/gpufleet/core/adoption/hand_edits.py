"""Tells what people changed in a live object from what the API server did to it."""

import base64
import math
from collections.abc import Iterator, Mapping
from typing import Any

from gpufleet.core.adoption.paths import Path, is_empty
from gpufleet.core.kube.objects import Object
from gpufleet.core.kube.quantities import amount
from gpufleet.core.values import lookup, mappings_in, merge

_NOT_COMPARED = {"apiVersion", "kind", "metadata", "status", "stringData"}
# Kubernetes merges these lists item by item, and replaces any other list whole.
_MERGE_KEYS = {
    **dict.fromkeys(("containers", "initContainers", "env", "volumes", "ports"), "name"),
    **dict.fromkeys(("imagePullSecrets", "secrets", "webhooks"), "name"),
    "volumeMounts": "mountPath",
}


def policy_edits(
    rendered: Any, live: Any, schema: Mapping[str, Any], path: Path = ()
) -> Iterator[tuple[Path, Any]]:
    """Yields each edited field of a policy with its live value, which is None if it was removed.

    It is no edit when the API server adds a default of the schema, or drops a field that it lacks.
    """
    if isinstance(rendered or live, Mapping) and isinstance(live or rendered, Mapping):
        before, now, fields = rendered or {}, live or {}, schema.get("properties")
        for name in {**before, **now}:
            if fields is None or name in fields or name in now:
                below = (fields or {}).get(name, {})
                yield from policy_edits(before.get(name), now.get(name), below, (*path, name))
    elif rendered is None and live == schema.get("default"):
        return
    elif without_blanks(rendered) != without_blanks(live):
        yield path, live


def without_blanks(value: Any) -> Any:
    if isinstance(value, list):
        return [without_blanks(item) for item in value] or None
    if isinstance(value, Mapping):
        return {k: without_blanks(v) for k, v in value.items() if not is_empty(v)} or None
    return None if is_empty(value) else value


def undone_fields(rendered: Object, live: Object) -> Iterator[str]:
    """Yields the edited fields that Helm would set back.

    Helm keeps a field that was added, and every edit to a custom resource.
    """
    group = rendered["apiVersion"].rpartition("/")[0]
    if "." in group and not group.endswith(".k8s.io"):
        return
    texts = rendered.get("stringData") or {}
    encoded = {key: base64.b64encode(str(text).encode()).decode() for key, text in texts.items()}
    wanted = merge(rendered, {"data": encoded}) if encoded else rendered
    for section in sorted(wanted.keys() - _NOT_COMPARED):
        yield from _undone(wanted[section], live.get(section), section)


def _undone(rendered: Any, live: Any, path: str) -> Iterator[str]:
    if not rendered and (not live or is_empty(rendered)):
        return  # The API server omits a false or a zero, and fills in what is empty.
    key = _MERGE_KEYS.get(path.rpartition(".")[2], "")
    if isinstance(rendered, Mapping):
        for name, value in rendered.items():
            now = live.get(name) if isinstance(live, Mapping) else None
            yield from _undone(value, now, f"{path}.{name}")
    elif isinstance(rendered, list) and all(lookup(item, key) for item in rendered):
        now = {lookup(item, key): item for item in mappings_in(live)}
        for item in rendered:
            yield from _undone(item, now.get(item[key]), f"{path}[{item[key]}]")
    elif isinstance(rendered, list):
        is_as_long = isinstance(live, list) and len(live) == len(rendered)
        pairs = zip(rendered, live, strict=True) if is_as_long else ()
        if not is_as_long or any(any(_undone(one, other, path)) for one, other in pairs):
            yield path
    elif rendered != live and not (path.startswith("spec.") and _is_same_quantity(rendered, live)):
        yield path


def _is_same_quantity(one: Any, other: Any) -> bool:
    first, second = amount(one), amount(other)
    return first is not None and second is not None and math.isclose(first, second, rel_tol=1e-14)
