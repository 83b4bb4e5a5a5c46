"""Builds kustomizations as far as the operator's objects go, so that each overlay is one release.

A Flux Kustomization, and an Argo CD Application that deploys a folder, are followed too.
"""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import Any, NamedTuple

from gpufleet.core.helm_yaml import Located, Place
from gpufleet.core.inputs import patches
from gpufleet.core.inputs.discovery import KUSTOMIZATION_NAMES, Scanner
from gpufleet.core.inputs.files import (
    Outside,
    Unreadable,
    beside,
    folder_of,
    identity,
    is_file,
    is_folder,
    parse,
)
from gpufleet.core.inputs.layers import place_in
from gpufleet.core.inputs.neighbours import FLUX_KUSTOMIZATION, kind_of, name_in
from gpufleet.core.inputs.readers import argo, kustomize_charts
from gpufleet.core.inputs.readers.kinds import HELM_CHARTS, KEPT_KINDS, KUSTOMIZATION
from gpufleet.core.secret_texts import short_address
from gpufleet.core.values import Values, lookup, mappings_in, texts_in

_INCLUDES = ("resources", "bases")
_PATCH_LISTS = ("patchesStrategicMerge", "patches", "patchesJson6902")
_NOT_FOLLOWED = ("replacements", "transformers")
_METADATA_KEYS = {
    "namePrefix",
    "nameSuffix",
    "namespace",
    "labels",
    "commonLabels",
    "commonAnnotations",
}
_MAX_ITEMS = 2_000_000
_MAX_COPIES = 1_000
_MAX_NESTING = 50


class Doubt(NamedTuple):
    """A change to an item that is not followed."""

    place: Place
    what: str
    text: str = ""
    """The text of a patch to what the chart renders. Empty if it may change the values."""


class Item(NamedTuple):
    """An object, or an entry of `helmCharts`, after the patches so far."""

    kind: str
    body: Located
    via: tuple[str, ...] = ()
    doubts: tuple[Doubt, ...] = ()
    fault: Unreadable | None = None
    metadata: Values = {}  # noqa: RUF012
    """The name, namespace and labels that kustomizations have given it."""
    patched_base: str | None = None
    """The first kustomization whose version of it a later one has changed."""


class Overlays:
    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._files = scanner.files
        self._built: dict[str, list[Item]] = {}
        self._open: list[str] = []
        self._count = 0
        self.used: set[str] = set()
        """The files that some build has taken in."""

    def included_by(self, document: Located) -> Iterator[str]:
        """The files that a kustomization or a deploying object names directly."""
        if kind_of(document) in (FLUX_KUSTOMIZATION, "Application"):
            paths = [folder for folder, _ in self._deployed_by(document)]
        else:
            paths = _paths(document, *_INCLUDES, "components")
        for path in paths:
            yield from map(identity, self._files_for(path))

    def deploys(self, document: Located) -> bool:
        return any(self._deployed_by(document))

    def build(self, root: Item) -> list[Item]:
        items, file = [root], root.body.start.file
        if root.kind == KUSTOMIZATION:
            items = self._kustomized(root.body, [])
            if PurePath(file).name in KUSTOMIZATION_NAMES:
                self.used.add(identity(file))
        seen: set[tuple[str, Place]] = set()
        for item in items:  # It grows as the deploying objects in it are followed.
            for folder, options in self._deployed_by(item.body):
                if (key := (identity(folder), item.body.start)) not in seen:
                    seen.add(key)
                    found = self._changed(self._path(folder), options, item.body.start.file, folder)
                    items += self._through((*item.via, item.body.start.file), found)
        return list({id(item.body): item for item in items if item is not root}.values())

    def _deployed_by(self, item: Located) -> Iterator[tuple[str, Any]]:
        """Each folder that the object deploys, with the options that hold its patches."""
        file, kind, found = item.start.file, kind_of(item), []
        if kind == FLUX_KUSTOMIZATION and isinstance(path := lookup(item, "spec.path"), str):
            found = [(self._files.in_repository(file, path), item["spec"])]
        elif kind == "Application":
            sources = (source for source in argo.sources_of(item) if "helm" not in source)
            found = [(argo.folder_of(s, self._files, file), s.get("kustomize")) for s in sources]
        for folder, options in found:
            is_plain = folder and is_folder(folder) and not is_file(f"{folder}/Chart.yaml")
            # An object that deploys its own folder adds nothing to it.
            if folder and is_plain and not identity(file).startswith(identity(folder) + os.sep):
                yield folder, options

    def _files_for(self, path: str) -> list[str]:
        """A file itself, or a folder's kustomization, or else what Flux takes from the folder."""
        if not is_folder(path):
            return [path] if is_file(path) else []
        return self._scanner.deployed_from(path)

    def _path(self, path: str) -> list[Item]:
        return [item for file in self._files_for(path) for item in self._file(file)]

    def _file(self, file: str) -> list[Item]:
        key = identity(file)
        self.used.add(key)
        if key not in self._built:
            documents = self._scanner.documents(file)
            if PurePath(file).name in KUSTOMIZATION_NAMES and documents:
                self._built[key] = self._kustomized(documents[0], [])
            else:
                kinds = ((kind_of(document), document) for document in documents)
                self._built[key] = [Item(k, body) for k, body in kinds if k and k in KEPT_KINDS]
        return self._built[key]

    def _kustomized(self, document: Located, inherited: list[Item]) -> list[Item]:
        """A component is given the items of the kustomization that uses it."""
        file = document.start.file
        if identity(file) in self._open or len(self._open) > _MAX_NESTING:
            reason = f"it includes itself, or its bases are nested more than {_MAX_NESTING} deep."
            raise Unreadable(Place(file), reason)
        self._open.append(identity(file))
        try:
            own = [item for path in _paths(document, *_INCLUDES) for item in self._path(path)]
            charts = (e for e in mappings_in(document.get("helmCharts")) if isinstance(e, Located))
            own += (
                Item(HELM_CHARTS, e) for e in charts if kustomize_charts.is_ours(e, self._files)
            )
            items = self._generated(document, inherited + own)
            items = self._changed(items, document, file, folder_of(file))
        finally:
            self._open.pop()
        if document.keys() & _METADATA_KEYS:
            items = [
                i._replace(metadata=patches.added_metadata(document, name_in(i.body), i.metadata))
                for i in items
            ]
        return items if document.get("kind") == "Component" else self._through((file,), items)

    def _through(self, files: tuple[str, ...], items: list[Item]) -> list[Item]:
        self._spend(len(items), files[-1])
        once = {id(item.body): item for item in items}.values()
        if max(Counter(item.body.start for item in once).values(), default=0) > _MAX_COPIES:
            reason = f"the overlays expand to over {_MAX_COPIES:,} copies of one object."
            raise Unreadable(Place(files[-1]), reason)
        return [item._replace(via=(*files, *item.via)) for item in once]

    def _spend(self, count: int, file: str) -> None:
        self._count += count
        if self._count > _MAX_ITEMS:
            raise Unreadable(Place(file), f"the overlays expand to over {_MAX_ITEMS:,} objects.")

    def _generated(self, document: Located, items: list[Item]) -> list[Item]:
        for entry in mappings_in(document.get("configMapGenerator")):
            made = self._config_map(entry, document.start)
            same = [i for i in items if (i.kind, name_in(i.body)) == ("ConfigMap", name_in(made))]
            if same and entry.get("behavior") in ("merge", "replace"):
                items = [item for item in items if item is not same[0]]
                if entry["behavior"] == "merge":
                    made = patches.merged(same[0].body, made)
            items = [*items, Item("ConfigMap", made)]
        return items

    def _config_map(self, entry: Mapping[str, Any], start: Place) -> Located:
        data, made = Located(start), Located(start)
        for written in texts_in(entry.get("files")):
            key, _, path = written.rpartition("=")
            # Most generated files are not the operator's. One that is missing leaves a gap.
            with suppress(Unreadable):
                if is_file(file := beside(start.file, path)):
                    data.put(key or path.rpartition("/")[2], self._files.text(file), Place(file))
                    self.used.add(identity(file))
        for written in texts_in(entry.get("literals")):
            key, _, text = written.partition("=")
            data.put(key, text, place_in(entry, "literals", start)._replace(is_block=False))
        fields = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": entry.get("name")}}
        for key, value in {**fields, "data": data}.items():
            made.put(key, value, start)
        return made

    def _changed(self, items: list[Item], options: Any, file: str, folder: str) -> list[Item]:
        """The items after the components and patches that the options list."""
        if not isinstance(options, Located):
            return items
        for path in texts_in(options.get("components")):
            if not self._files.may_read(component_path := os.path.normpath(f"{folder}/{path}")):
                doubt = Doubt(options.places["components"], f"the component {path}")
                items = [_doubted(item, doubt) for item in items]
            for found in self._files_for(component_path):
                self._spend(200, file)
                self.used.add(identity(found))
                for component in self._scanner.documents(found)[:1]:
                    items = self._kustomized(component, items)
        for key in _PATCH_LISTS if items else ():
            for entry in options[key] if isinstance(options.get(key), list) else ():
                items = self._patched(items, entry, options.places[key])
        for key in (key for key in _NOT_FOLLOWED if options.get(key)):
            text = self._with_named_files(options[key], file)
            doubt = Doubt(options.places[key], f"the kustomization's {key}")
            items = [_doubted(i, doubt) if _is_named_in(i, text) else i for i in items]
        return items

    def _with_named_files(self, entries: Any, file: str) -> str:
        text = str(entries)
        for entry in entries if isinstance(entries, list) else ():
            with suppress(Unreadable):
                if is_file(named := beside(file, str(lookup(entry, "path", entry)))):
                    text += self._files.text(named)
        return text

    def _patched(self, items: list[Item], entry: Any, place: Place) -> list[Item]:
        target = lookup(entry, "target")
        is_targeted = isinstance(target, Mapping)

        def is_meant(item: Item) -> bool:
            return is_targeted and _is_selected(item, target) is not False

        if is_targeted and not any(map(is_meant, items)):
            return items
        try:
            file, documents = self._read_patch(entry, place, has_target=target is not None)
        except Outside as fault:
            doubt = Doubt(place, f"the patch {fault.place}")
            is_for_any = not (is_targeted and target)
            return [_doubted(i, doubt) if is_for_any or is_meant(i) else i for i in items]
        except Unreadable as fault:
            return [item._replace(fault=fault) if is_meant(item) else item for item in items]
        for patch in documents:
            aim = target if is_targeted else _target_of(patch)
            changed = [_with_patch(item, patch, aim, place) for item in items] if aim else items
            if file and any(new is not old for new, old in zip(changed, items, strict=True)):
                self.used.add(identity(file))
            items = [item for item in changed if item]
        return items

    def _read_patch(
        self, entry: Any, place: Place, *, has_target: bool
    ) -> tuple[str | None, list[Any]]:
        is_inline = isinstance(entry, str) and "\n" in entry
        if isinstance(text := entry if is_inline else lookup(entry, "patch"), str):
            return None, parse(text, place_in(entry, "patch", place)).documents
        file = beside(place.file, written := str(lookup(entry, "path", entry)))
        if not self._files.may_read(file):
            raise Outside(file)
        if not is_file(file):
            shown = short_address(written) if "://" in written else file
            raise Unreadable(place, f"the patch {shown} is missing.")
        if has_target:
            return file, self._files.parsed(file).documents
        return file, self._scanner.documents(file)


def _paths(document: Located, *keys: str) -> list[str]:
    paths = (path for key in keys for path in texts_in(document.get(key)))
    return [beside(document.start.file, path) for path in paths]


def _target_of(patch: Any) -> Mapping[str, Any]:
    kind, name = lookup(patch, "kind"), lookup(patch, "metadata.name")
    return {"kind": kind, "name": name} if kind and name else {}


def _is_selected(item: Item, target: Mapping[str, Any]) -> bool | None:
    if item.kind == HELM_CHARTS:
        return target.get("kind") in ("ClusterPolicy", "NVIDIADriver")
    return patches.is_selected(item.body, item.metadata, target)


def _is_named_in(item: Item, text: str) -> bool:
    return ("ClusterPolicy" if item.kind == HELM_CHARTS else str(item.body.get("kind"))) in text


def _doubted(item: Item, doubt: Doubt) -> Item:
    return item._replace(doubts=(*item.doubts, doubt))


def _with_patch(item: Item, patch: Any, target: Mapping[str, Any], place: Place) -> Item | None:
    """None if the patch deletes the item."""
    is_selected = _is_selected(item, target)
    if is_selected is False:
        return item
    if item.kind == HELM_CHARTS:
        return _doubted(item, Doubt(place, f"A patch of the {target['kind']}", str(patch)))
    if is_selected is None:
        return _doubted(item, Doubt(place, "a patch whose target cannot be worked out"))
    if patches.deletes(patch):
        return None
    item = item._replace(patched_base=item.patched_base or next(iter(item.via), None))
    if isinstance(patch, Located):
        body = patches.merged(item.body, patch)
        # With a target, the patch's own name and kind are only there to make it well formed.
        for key in ("apiVersion", "kind", "metadata"):
            if key in item.body and (key != "metadata" or name_in(patch) != name_in(item.body)):
                body.put(key, item.body[key], item.body.places[key])
        return item._replace(body=body)
    try:
        operations = patch if isinstance(patch, list) else [patch]
        return item._replace(body=patches.with_operations(item.body, operations, place))
    except Unreadable as fault:
        return item._replace(fault=fault)
