"""Finds the Kubernetes objects that belong to a Helm release, such as its ConfigMap of values.

A repository may hold many clusters whose objects have the same names. So an object belongs only to
the releases that are nearest to it in the tree of folders.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from gpufleet.core.helm_yaml import Located
from gpufleet.core.inputs.files import Files, folders_above, identity
from gpufleet.core.values import lookup

FLUX_SOURCES = "source.toolkit.fluxcd.io"
FLUX_CHART = "Flux HelmChart"
FLUX_KUSTOMIZATION = "Flux Kustomization"
# Other projects have kinds with the same names as these two of Flux, so they get new names here.
_RENAMED_KINDS = {
    ("HelmChart", FLUX_SOURCES): FLUX_CHART,
    ("Kustomization", "kustomize.toolkit.fluxcd.io"): FLUX_KUSTOMIZATION,
}
_EVERYWHERE = ""


def kind_of(document: Mapping[str, Any]) -> str | None:
    if "apiVersion" not in document or not document.get("kind"):
        return None
    kind, group = str(document["kind"]), str(document["apiVersion"]).partition("/")[0]
    if kind == "ClusterPolicy" and group != "nvidia.com":
        return f"{group} {kind}"
    return _RENAMED_KINDS.get((kind, group), kind)


def name_in(document: Mapping[str, Any]) -> str:
    return str(lookup(document, "metadata.name"))


def _scopes(file: str) -> Iterator[str]:
    yield identity(file)
    yield from folders_above(file)
    yield _EVERYWHERE


class Neighbours:
    """Groups each object with the nearest Helm release, in its file or in a folder above."""

    def __init__(self, objects: Iterable[Located], release_files: Iterable[str]) -> None:
        occupied = {_EVERYWHERE, *(scope for file in release_files for scope in _scopes(file))}
        self._named: dict[tuple[str, str | None, str], list[Located]] = defaultdict(list)
        self._drivers: dict[str, list[Located]] = defaultdict(list)
        for item in objects:
            homes = (scope for scope in _scopes(item.start.file) if scope in occupied)
            home, kind = next(homes), kind_of(item)
            if kind == "NVIDIADriver":
                self._drivers[home].append(item)
            self._named[home, kind, name_in(item)].append(item)
            if home == identity(item.start.file):
                # A release in a nearby file may refer to it too.
                self._named[next(homes), kind, name_in(item)].append(item)

    def named(self, file: str, kind: str, name: str) -> list[Located]:
        found = (self._named.get((scope, kind, name)) for scope in _scopes(file))
        return next(filter(None, found), [])

    def drivers(self, file: str) -> list[Located]:
        by_name: dict[str, Located] = {}
        for scope in _scopes(file):
            by_name = {name_in(item): item for item in self._drivers.get(scope, ())} | by_name
        return list(by_name.values())


class Context(NamedTuple):
    """Gives a reader the files and the objects that are near the Helm release that it reads."""

    files: Files
    views: tuple[tuple[Neighbours, str], ...] = ()
    """The sets of objects to search in turn, each with the file from which the search starts."""
    is_ordered: bool = False
    """Whether the user listed the files. If so, the later of two objects with one name wins."""

    def named(self, kind: str, name: Any, namespace: Any = None) -> Located | None:
        """Finds an object. Returns None if there is none, or if several different ones match."""
        for neighbours, file in self.views:
            if found := neighbours.named(file, kind, str(name)):
                found = [o for o in found if lookup(o, "metadata.namespace") == namespace] or found
                is_clear = self.is_ordered or all(other == found[0] for other in found)
                return found[-1] if is_clear else None
        return None

    def has(self, kind: str, name: str) -> bool:
        return any(neighbours.named(file, kind, name) for neighbours, file in self.views)

    def drivers(self) -> list[Located]:
        found = (item for near, file in reversed(self.views) for item in near.drivers(file))
        return list({name_in(item): item for item in found}.values())
