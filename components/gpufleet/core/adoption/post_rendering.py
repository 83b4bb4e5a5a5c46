"""Finds what a post-renderer, or a patched copy of the chart, changed in a running release.

Helm records the objects as it applied them, but not that anything changed them on the way. So they
are compared with what the program's chart renders from the same values.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from gpufleet.core.adoption.hand_edits import without_blanks
from gpufleet.core.adoption.managers import MANAGERS
from gpufleet.core.adoption.running import ADOPTION_UNDOES_EDIT
from gpufleet.core.findings import Finding
from gpufleet.core.kube.objects import Object, annotations_of, labels_of, name_of
from gpufleet.core.plan.changes import changed_keys
from gpufleet.core.text import listed
from gpufleet.core.values import lookup

# Flux and Fleet add their own marks with a post-renderer, and those are meant to go.
_MARKS = tuple(mark for manager in MANAGERS for mark in manager.marks)


def lost_changes(recorded: Sequence[Object], rendered: Sequence[Object]) -> Iterator[Finding]:
    """Reports each object that differs between Helm's record and the chart as we render it."""
    before, after = _by_identity(recorded), _by_identity(rendered)
    for kind, name in sorted(before.keys() | after.keys()):
        old, new = before.get((kind, name)), after.get((kind, name))
        if old is None:
            change = "is in the chart but not in the release, so taking it over would create it"
        elif new is None:
            change = "is not in the chart, so taking the release over would delete it"
        elif fields := changed_keys(_comparable(old), _comparable(new)):
            change = (
                f"differs from the chart's in {listed(fields)}, which taking it over would undo"
            )
        else:
            continue
        message = f"The {kind} {name} {change}. A post-renderer may have done that."
        yield ADOPTION_UNDOES_EDIT.finding(f"{kind}.{name}", message)


def _by_identity(objects: Sequence[Object]) -> dict[tuple[str, str], Object]:
    named = (it for it in objects if lookup(it, "metadata.name"))
    return {
        (it["kind"], name_of(it)): it for it in named if "helm.sh/hook" not in annotations_of(it)
    }


def _comparable(item: Object) -> Any:
    metadata = {
        section: {key: value for key, value in entries.items() if not key.startswith(_MARKS)}
        for section, entries in (("labels", labels_of(item)), ("annotations", annotations_of(item)))
    }
    return without_blanks({**item, "metadata": metadata})
