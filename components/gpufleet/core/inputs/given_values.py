"""Adds the plain values files on the command line to a Helm release."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import PurePath
from typing import NamedTuple

from gpufleet.core.helm_yaml import Located, Place
from gpufleet.core.inputs.layers import Gap
from gpufleet.core.inputs.release import Release


class GivenValues(NamedTuple):
    """A values file on the command line, with its position among the paths there."""

    position: int
    file: str
    document: Located | None = None
    """The one document that has the values, if the file holds Kubernetes objects as well."""

    def add_to(self, release: Release) -> None:
        if self.document is None:
            release.add_file(self.file)
        else:
            release.add_values(self.document, Place(self.file))


def add_to_releases(given: Sequence[GivenValues], releases: Sequence[tuple[int, Release]]) -> None:
    """Adds each values file to the Helm releases that it is meant for, going by the order of paths.

    In `check a.yaml release.yaml b.yaml`, the release's own values override a.yaml, and b.yaml
    overrides both. A release with no files just before it takes those of the previous release.
    """
    if not given:
        return
    positions = sorted({position for position, _ in releases})
    before: dict[int, list[GivenValues]] = {}
    run: list[GivenValues] = []
    for earlier, position in pairwise([-2, *positions]):
        before[position] = run = [g for g in given if earlier < g.position <= position] or run
    for position, release in releases:
        _add_before(release, before[position])
        for item in (item for item in given if item.position > positions[-1]):
            item.add_to(release)


def _add_before(release: Release, given: Sequence[GivenValues]) -> None:
    """Lets each file fill the Gap with its name, or else any Gap. With none left, it goes first."""
    gaps, filled = release.gaps, dict[int, Gap]()
    for number, item in enumerate(given):
        names = (PurePath(item.file).name, PurePath(item.file).stem)
        if gap := next((g for g in gaps if g.name and PurePath(g.name).name in names), None):
            gaps.remove(filled.setdefault(number, gap))
    front = 0
    for number, item in enumerate(given):
        gap = filled.get(number) or (gaps.pop(0) if gaps else None)
        index = release.layers.index(gap) if gap else front
        release.layers, later = release.layers[:index], release.layers[index:]
        item.add_to(release)
        front = max(front, len(release.layers))
        release.layers += later
        if gap:
            release.layers.remove(gap)
