"""Adds the plain values files on the command line to a release."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import PurePath
from typing import NamedTuple

from gpufleet.core.helm_yaml import Located, Place
from gpufleet.core.inputs.layers import Gap
from gpufleet.core.inputs.release import Release


class GivenValues(NamedTuple):
    position: int
    file: str
    document: Located | None = None
    """Set if the file holds Kubernetes objects as well."""

    def add_to(self, release: Release) -> None:
        if self.document is None:
            release.add_file(self.file)
        else:
            release.add_values(self.document, Place(self.file))


def share_out(given: Sequence[GivenValues], releases: Sequence[tuple[int, Release]]) -> None:
    """A release takes the nearest files before its position, and those after the last release."""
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
    """A file fills the gap of its name. One that matches none fills the first gap that is left."""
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
