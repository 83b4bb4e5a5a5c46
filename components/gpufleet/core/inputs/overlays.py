"""Works out what Kustomize would do to the operator's objects. Each overlay becomes a Helm release.

It also follows a Flux Kustomization, or an Argo CD Application, to the folder that it deploys.
"""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from gpufleet.core.chart.lines import CHART_NAME
from gpufleet.core.helm_yaml import Located, Place
from gpufleet.core.inputs import mentions, patches, recognition
from gpufleet.core.inputs.discovery import KUSTOMIZATION_NAMES, Scanner
from gpufleet.core.inputs.files import (
    Outside,
    Unreadable,
    beside,
    folder_of,
    identity,
    is_file,
    is_folder,
    is_loop,
    parse,
    repository_of,
)
from gpufleet.core.inputs.layers import place_in
from gpufleet.core.inputs.neighbours import FLUX_KUSTOMIZATION, kind_of, name_in
from gpufleet.core.inputs.readers import argo, kustomize_charts
from gpufleet.core.inputs.readers.kinds import (
    HELM_CHARTS,
    KEPT_KINDS,
    KUSTOMIZATION,
    READERS,
    VALUES,
)
from gpufleet.core.inputs.release import Remark
from gpufleet.core.patterns import regex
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
_REMOTE = regex(r"://|^git@|^(github\.com|gitlab\.com|bitbucket\.org)[/:]|\?ref=")
_ABOUT_THE_OPERATOR = regex(
    r"(?im)gpu.?operator|NVIDIADriver|\bcluster-policy\b|nvidia\.com/v1|/(gpus?|nvidia)(/base)?/?(\?|$)"
    r"|/spec/(values/)?(driver|toolkit|devicePlugin|dcgmExporter|migManager)\b"
)
_IS_REMOTE = "is remote, and was not read. Render the overlay, and check the result."
_MAX_ITEMS = 2_000_000
_MAX_COPIES = 1_000
_MAX_NESTING = 50


class UnappliedPatch(NamedTuple):
    """A patch or a transformer that may change an item, but that gpufleet cannot apply."""

    place: Place
    what: str
    text: str = ""
    """The patch's text, if it changes the rendered objects. Empty if it may change the values."""


class Item(NamedTuple):
    """An object, or an entry of `helmCharts`, with the patches so far applied to it."""

    kind: str
    body: Located
    via: tuple[str, ...] = ()
    unapplied: tuple[UnappliedPatch, ...] = ()
    fault: Unreadable | None = None
    metadata: Values = {}  # noqa: RUF012
    """The name, namespace and labels that kustomizations have given it."""
    patched_base: str | None = None
    """The first kustomization that included the item, if an overlay has patched it since."""


def may_be_release(item: Item) -> bool:
    """Guesses whether the item is a Helm release, since objects are grouped before any is read."""
    if item.kind in ("ClusterPolicy", HELM_CHARTS):
        return True
    if item.kind == VALUES:
        return recognition.likeness(item.body) is recognition.Likeness.CERTAIN
    return item.kind in READERS and CHART_NAME in str(item.body)


class Overlays:
    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._files = scanner.files
        self._items_by_file: dict[str, list[Item]] = {}
        self._being_built: list[str] = []
        self._count = 0
        self.used: set[str] = set()
        """The files that are part of some build."""

    def included_by(self, document: Located) -> Iterator[str]:
        """Yields the files that a kustomization, or an object that deploys a folder, includes."""
        if kind_of(document) in (FLUX_KUSTOMIZATION, "Application"):
            paths = [folder for folder, _ in self._deployed_by(document)]
        else:
            paths = _paths(document, *_INCLUDES, "components")
        for path in paths:
            yield from map(identity, self._files_for(path))

    def deploys(self, document: Located) -> bool:
        return any(self._deployed_by(document))

    def build(self, root: Item) -> list[Item]:
        """Lists the items that a kustomization, or an object that deploys a folder, results in."""
        items, file = [root], root.body.start.file
        if root.kind == KUSTOMIZATION:
            items = self._kustomize(root.body, [])
            if PurePath(file).name in KUSTOMIZATION_NAMES:
                self.used.add(identity(file))
        seen: set[tuple[str, Place]] = set()
        for item in items:  # The list grows whenever an item deploys another folder.
            for folder, options in self._deployed_by(item.body):
                if (key := (identity(folder), item.body.start)) not in seen:
                    seen.add(key)
                    found = self._with_changes(
                        self._items_at(folder), options, item.body.start.file, folder
                    )
                    found = _failed(found, item.fault)
                    items += self._included_via((*item.via, item.body.start.file), found)
        return list({id(item.body): item for item in items if item is not root}.values())

    def note_missing_folders(self, item: Located) -> None:
        """Names a folder of the operator's that is not here. Patches for it fail the run."""
        file = item.start.file
        for path, options in _paths_deployed_by(item):
            if self._files.in_repository(file, path) or self._scanner.is_ignored(file):
                continue
            if options is None and recognition.is_our_chart(path):
                continue  # Argo CD's reader takes it for the chart.
            text = self._text_of_patches(options, file)
            if _is_about_the_operator(str(name_in(item)), path, text):
                reason = (
                    f"the folder {short_address(path)} is missing, or is in another repository."
                )
                fault = Unreadable(item.start, reason)
                if text:
                    self._scanner.faults[str(fault)] = fault
                else:
                    self._scanner.remarks.append(Remark(item.start, str(fault), is_warning=True))

    def _deployed_by(self, item: Located) -> Iterator[tuple[str, Any]]:
        """Yields each folder that the object deploys, with the mapping that lists its patches."""
        file = item.start.file
        for path, options in _paths_deployed_by(item):
            folder = self._files.in_repository(file, path)
            if folder and is_loop(folder):
                self._scanner.faults[identity(folder)] = _loop(item.start, folder)
            is_plain = folder and is_folder(folder) and not is_file(f"{folder}/Chart.yaml")
            # An object may deploy the folder that it is in, which is being read already.
            if folder and is_plain and not identity(file).startswith(identity(folder) + os.sep):
                yield folder, options

    def _files_for(self, path: str) -> list[str]:
        """Lists the files that an entry of `resources` stands for. It may be a folder."""
        if not is_folder(path):
            return [path] if is_file(path) else []
        return self._scanner.deployed_from(path)

    def _items_at(self, path: str) -> list[Item]:
        return [item for file in self._files_for(path) for item in self._items_in_file(file)]

    def _items_in_file(self, file: str) -> list[Item]:
        key = identity(file)
        self.used.add(key)
        if key not in self._items_by_file:
            documents = self._scanner.documents(file)
            if PurePath(file).name in KUSTOMIZATION_NAMES and documents:
                self._items_by_file[key] = self._kustomize(documents[0], [])
            else:
                kinds = ((kind_of(document), document) for document in documents)
                self._items_by_file[key] = [
                    Item(k, body) for k, body in kinds if k and k in KEPT_KINDS
                ]
        return self._items_by_file[key]

    def _kustomize(self, document: Located, inherited: list[Item]) -> list[Item]:
        """Builds one kustomization. A Component inherits the items of the one that uses it."""
        file = document.start.file
        if identity(file) in self._being_built or len(self._being_built) > _MAX_NESTING:
            reason = f"it includes itself, or its bases are nested more than {_MAX_NESTING} deep."
            raise Unreadable(Place(file), reason)
        self._being_built.append(identity(file))
        try:
            own = [item for path in _paths(document, *_INCLUDES) for item in self._items_at(path)]
            charts = (e for e in mappings_in(document.get("helmCharts")) if isinstance(e, Located))
            own += (
                Item(HELM_CHARTS, e) for e in charts if kustomize_charts.is_ours(e, self._files)
            )
            items = self._with_config_maps(document, inherited + own)
            for key in _INCLUDES:
                for written in texts_in(document.get(key)):
                    items = self._unless_unread(items, written, document.places[key])
            items = self._with_changes(items, document, file, folder_of(file))
        finally:
            self._being_built.pop()
        if document.keys() & _METADATA_KEYS:
            items = [
                i._replace(metadata=patches.added_metadata(document, name_in(i.body), i.metadata))
                for i in items
            ]
        return items if document.get("kind") == "Component" else self._included_via((file,), items)

    def _fault_in(self, written: str, place: Place, folder: str, what: str) -> Unreadable | None:
        """Says why a file or a folder that a kustomization names was not read, if it was not."""
        path = _resolved(folder, written)
        if is_loop(path):
            raise _loop(place, path)
        if not (is_file(path) or is_folder(path)) and _REMOTE.search(written):
            return Unreadable(place, f"the {what} {short_address(written)} {_IS_REMOTE}")
        if not self._files.may_read(path):
            return Outside(path)
        if not (is_file(path) or is_folder(path)):
            return Unreadable(place, f"the {what} {path} is missing.")
        for file in self._files_for(path):
            broken = self._scanner.broken.get(identity(file))
            if broken and (broken.fault.is_invalid or what != "resource"):
                return broken.fault
        return None

    def _unless_unread(self, items: list[Item], written: str, place: Place) -> list[Item]:
        """Fails the items if an entry of `resources` beside them was not read.

        The entry may itself be the operator, and then it fails the run although it has no item.
        """
        fault = self._fault_in(written, place, folder_of(place.file), "resource")
        if not fault:
            return items
        releases = [may_be_release(item) for item in items if item.kind in READERS]
        is_remote = str(fault).endswith(_IS_REMOTE)
        is_base = not written.partition("?")[0].endswith((".yaml", ".yml", ".json"))
        clues = [written]
        if not releases:
            file, document = place.file, self._scanner.documents(place.file)[0]
            top = repository_of(file) or self._scanner.walked.get(file, ".")
            # Folders further up say too little about a remote entry, which may be a dashboard.
            path = "" if is_remote else os.path.relpath(folder_of(file), top)
            clues += [path, PurePath(file).parent.name, self._text_of_patches(document, file)]
        is_ours = _is_about_the_operator(*clues)
        if is_ours and not self._scanner.is_ignored(place.file):
            self._scanner.faults[str(fault)] = fault
        # A remote manifest, or a remote base among many applications, is most likely another's.
        if is_remote and not (is_ours or (is_base and releases and all(releases))):
            if any(releases):
                self._scanner.remarks.append(Remark(place, str(fault), is_warning=True))
            return items
        return _failed(items, fault)

    def _text_of_patches(self, options: Any, file: str) -> str:
        """Returns the text of the patches that `options` lists, but for comments and namespaces."""
        lists = filter(None, (lookup(options, key) for key in _PATCH_LISTS))
        text = mentions.without_comments("\n".join(self._text_with_files(it, file) for it in lists))
        return re.sub(r"namespace'?: *\S+", "", text)

    def _included_via(self, files: tuple[str, ...], items: list[Item]) -> list[Item]:
        """Records that these files include the items, and drops the duplicates."""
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

    def _with_config_maps(self, document: Located, items: list[Item]) -> list[Item]:
        for entry in mappings_in(document.get("configMapGenerator")):
            made = self._config_map(entry, document.start)
            place, folder = place_in(entry, "files", document.start), folder_of(document.start.file)
            paths = (written.rpartition("=")[2] for written in texts_in(entry.get("files")))
            fault = next(filter(None, (self._file_fault(it, place, folder) for it in paths)), None)
            same = [i for i in items if (i.kind, name_in(i.body)) == ("ConfigMap", name_in(made))]
            if same and entry.get("behavior") in ("merge", "replace"):
                items = [item for item in items if item is not same[0]]
                if entry["behavior"] == "merge":
                    made = patches.merged(same[0].body, made)
            items = [*items, Item("ConfigMap", made, fault=fault)]
        return items

    def _file_fault(self, written: str, place: Place, folder: str) -> Unreadable | None:
        try:
            self._files.text(os.path.normpath(f"{folder}/{written}"))
        except Unreadable as fault:
            return self._fault_in(written, place, folder, "file") or fault
        return None

    def _config_map(self, entry: Mapping[str, Any], start: Place) -> Located:
        data, made = Located(start), Located(start)
        for written in texts_in(entry.get("files")):
            key, _, path = written.rpartition("=")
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

    def _with_changes(self, items: list[Item], options: Any, file: str, folder: str) -> list[Item]:
        """Applies the components and patches that `options` lists."""
        if not isinstance(options, Located):
            return items
        for path in texts_in(options.get("components")):
            for found in self._files_for(_resolved(folder, path)):
                self._spend(200, file)
                self.used.add(identity(found))
                for component in self._scanner.documents(found)[:1]:
                    items = self._kustomize(component, items)
            fault = self._fault_in(path, options.places["components"], folder, "component")
            items = _failed(items, fault)
        for key in _PATCH_LISTS if items else ():
            for entry in options[key] if isinstance(options.get(key), list) else ():
                items = self._patched(items, entry, options.places[key])
        for key in (key for key in _NOT_FOLLOWED if options.get(key)):
            text = self._text_with_files(options[key], file)
            skipped = UnappliedPatch(options.places[key], f"the kustomization's {key}")
            items = [_with_unapplied(i, skipped) if _is_named_in(i, text) else i for i in items]
        return items

    def _text_with_files(self, entries: Any, file: str) -> str:
        """Returns the entries as text, followed by the text of each file that they name."""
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
            file, documents = self._read_patch(entry, place)
        except Unreadable as fault:
            return [_failed([i], fault)[0] if is_meant(i) or not target else i for i in items]
        for patch in documents:
            aim = target if is_targeted else _target_of(patch)
            changed = [_with_patch(item, patch, aim, place) for item in items] if aim else items
            is_applied = any(new is not old for new, old in zip(changed, items, strict=True))
            if file and is_applied:
                self.used.add(identity(file))
            if aim and not (is_applied or is_targeted):
                lost = Unreadable(patch.start, "this patch matches no object's kind and name.")
                changed = [_failed([i], lost)[0] if i.kind == aim["kind"] else i for i in items]
            items = [item for item in changed if item]
        return items

    def _read_patch(self, entry: Any, place: Place) -> tuple[str | None, list[Any]]:
        is_inline = isinstance(entry, str) and "\n" in entry
        if isinstance(text := entry if is_inline else lookup(entry, "patch"), str):
            return None, parse(text, place_in(entry, "patch", place)).documents
        file = beside(place.file, written := str(lookup(entry, "path", entry)))
        if fault := self._fault_in(written, place, folder_of(place.file), "patch"):
            raise fault
        return file, self._files.parsed(file).documents


def _paths_deployed_by(item: Located) -> list[tuple[str, Any]]:
    if kind_of(item) == FLUX_KUSTOMIZATION and isinstance(path := lookup(item, "spec.path"), str):
        return [(path, item["spec"])]
    sources = argo.sources_of(item) if kind_of(item) == "Application" else ()
    plain = (source for source in sources if "helm" not in source)
    return [(path, it.get("kustomize")) for it in plain if (path := argo.path_of(it)) is not None]


def _is_about_the_operator(*clues: str) -> bool:
    text = "\n".join(clues)
    is_other = recognition.names_other_vendor(text) and "nvidia" not in text.lower()
    return bool(_ABOUT_THE_OPERATOR.search(text)) and not is_other


def _failed(items: list[Item], fault: Unreadable | None) -> list[Item]:
    """Marks the items with a fault, which fails the run if one of them is the operator's."""
    return [item._replace(fault=item.fault or fault) for item in items] if fault else items


def _loop(place: Place, path: str) -> Unreadable:
    return Unreadable(place, f"the symbolic links of {path} form a loop.")


def _resolved(folder: str, written: str) -> str:
    """Joins two paths. As in Kustomize, a link to a folder stands for the folder itself."""
    path = os.path.normpath(Path(folder, written))
    if not is_folder(path):
        return path
    real = os.path.realpath(path)
    direct = os.path.normpath(f"{folder}/{os.path.relpath(real, os.path.realpath(folder))}")
    return direct if real != identity(path) and os.path.realpath(direct) == real else path


def _paths(document: Located, *keys: str) -> list[str]:
    paths = (path for key in keys for path in texts_in(document.get(key)))
    return [_resolved(folder_of(document.start.file), path) for path in paths]


def _target_of(patch: Any) -> Mapping[str, Any]:
    kind, name = lookup(patch, "kind"), lookup(patch, "metadata.name")
    return {"kind": kind, "name": name} if kind and name else {}


def _is_selected(item: Item, target: Mapping[str, Any]) -> bool | None:
    if item.kind == HELM_CHARTS:
        return target.get("kind") in ("ClusterPolicy", "NVIDIADriver")
    return patches.is_selected(item.body, item.metadata, target)


def _is_named_in(item: Item, text: str) -> bool:
    return ("ClusterPolicy" if item.kind == HELM_CHARTS else str(item.body.get("kind"))) in text


def _with_unapplied(item: Item, skipped: UnappliedPatch) -> Item:
    return item._replace(unapplied=(*item.unapplied, skipped))


def _with_patch(item: Item, patch: Any, target: Mapping[str, Any], place: Place) -> Item | None:
    """Applies the patch if its target selects the item. Returns None if it deletes the item."""
    is_selected = _is_selected(item, target)
    if is_selected is False:
        return item
    if item.kind == HELM_CHARTS:
        return _with_unapplied(
            item, UnappliedPatch(place, f"A patch of the {target['kind']}", str(patch))
        )
    if is_selected is None:
        return _with_unapplied(
            item, UnappliedPatch(place, "a patch whose target cannot be worked out")
        )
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
        from gpufleet.core.inputs import json_patches  # noqa: PLC0415  (Few checks need its library.)

        return item._replace(body=json_patches.with_operations(item.body, operations, place))
    except Unreadable as fault:
        return item._replace(fault=fault)
