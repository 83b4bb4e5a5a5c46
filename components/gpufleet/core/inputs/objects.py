"""Makes Helm releases of the documents that were found, after overlays and patches."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gpufleet.core.helm_yaml import Located, Place
from gpufleet.core.inputs import helmfile_bases, patches
from gpufleet.core.inputs.discovery import Scanner
from gpufleet.core.inputs.files import Unreadable, folder_of, identity
from gpufleet.core.inputs.neighbours import Context, Neighbours, name_in
from gpufleet.core.inputs.overlays import Item, Overlays, may_be_release
from gpufleet.core.inputs.readers import kinds
from gpufleet.core.inputs.release import Release


class Found(NamedTuple):
    """A document that was found in the input."""

    position: int
    """The index of the path on the command line that led to the document."""
    is_named: bool
    form: str
    body: Located

    @property
    def file(self) -> str:
        return self.body.start.file

    @property
    def item(self) -> Item:
        return Item(self.form, self.body)


class ObjectReader:
    def __init__(self, scanner: Scanner, paths: Sequence[str]) -> None:
        self._named = set(map(identity, paths))
        self._scanner = scanner
        self._overlays = Overlays(scanner)
        self._neighbours = Neighbours((), ())
        self.used = self._overlays.used
        """The files that are part of an overlay or were applied as a patch."""
        self.items: list[Item] = []
        """Every object that `read` has seen, after its overlays."""
        self.readable: list[tuple[Item, Context]] = []
        """Those that were given to a reader, whatever chart they install."""

    def read(self, everything: Sequence[Found]) -> Iterator[tuple[int, Release]]:
        """Yields each Helm release, with the position of the path that led to it."""
        helmfile_bases.require_readable(
            self._scanner, [f.body for f in everything if f.form == "helmfile"]
        )
        builds = list(self._builds(everything))
        loose = [found for found in everything if identity(found.file) not in self.used]
        self.items = [*(it for _, items in builds for it in items), *(it.item for it in loose)]
        for item in self.items:
            self._overlays.note_missing_folders(item.body)
        objects = {id(found.body): found.body for found in loose}
        anchors = [found.file for found in loose if may_be_release(found.item)]
        for root, items in builds:
            # An overlay with a Helm release keeps its objects: other overlays have their own.
            if any(map(may_be_release, items)):
                anchors.append(root.file)
            else:
                objects |= {id(item.body): item.body for item in items}
        self._neighbours = Neighbours(objects.values(), anchors)
        for root, items in builds:
            yield from ((root.position, release) for release in self._in_build(root, items))
        readable = [f for f in loose if f.form in kinds.READERS and f.form != kinds.CHART_FILE]
        for found, item in self._with_patches(readable):
            variant = folder_of(item.via[0]) if item.via else None
            made = self._releases(found, item, self.context(found), variant)
            yield from ((found.position, release) for release in made)

    def context(self, found: Found, *first: tuple[Neighbours, str]) -> Context:
        views = (*first, (self._neighbours, found.file))
        return Context(self._scanner.files, views, is_ordered=found.is_named)

    def _builds(self, everything: Sequence[Found]) -> Iterator[tuple[Found, list[Item]]]:
        """Builds each overlay. A base is built by itself only if the user names it."""
        overlays = self._overlays
        roots = [f for f in everything if f.form == kinds.KUSTOMIZATION or overlays.deploys(f.body)]
        included = {file for root in roots for file in overlays.included_by(root.body)}
        included -= {f for f in included if {f, identity(folder_of(f))} & self._named}
        outer = [root for root in roots if identity(root.file) not in included]
        inner = (root for root in roots if identity(root.file) in included)
        yield from ((root, self._build(root)) for root in outer)
        # A base that is still unused is in a cycle of includes. Building it reports that.
        yield from ((r, self._build(r)) for r in inner if identity(r.file) not in self.used)

    def _build(self, root: Found) -> list[Item]:
        try:
            return self._overlays.build(root.item)
        except Unreadable as fault:
            self._scanner.faults[identity(fault.place.file)] = fault
            return []

    def _in_build(self, root: Found, items: list[Item]) -> Iterator[Release]:
        anchors = [item.body.start.file for item in items if may_be_release(item)]
        own = Neighbours((item.body for item in items), anchors)
        name = folder_of(root.file) if root.form == kinds.KUSTOMIZATION else root.file
        wanted = " ".join(str(item.body) for item in items if may_be_release(item))
        for item in items:
            is_wanted = item.kind == "NVIDIADriver" or repr(name_in(item.body)) in wanted
            if item.fault and item.kind in kinds.COMPANIONS and is_wanted:
                self._scanner.faults[str(item.fault.place)] = item.fault
        for item in (item for item in items if item.kind in kinds.READERS):
            file = item.body.start.file
            variant = None if _is_beside(file, root.file) else name
            yield from self._releases(root, item, self.context(root, (own, file)), variant)

    def _with_patches(self, readable: Sequence[Found]) -> Iterable[tuple[Found, Item]]:
        """Applies the patches that no kustomization lists. A patch with no base is kept as is."""
        whole = [found for found in readable if not kinds.is_patch(found.form, found.body)]
        result = {(id(found.body), ""): (found, found.item) for found in whole}
        namesakes = defaultdict(list)
        for found in whole:
            namesakes[found.form, name_in(found.body)].append(found)
        for patch in (found for found in readable if kinds.is_patch(found.form, found.body)):
            base = _base_of(patch, namesakes[patch.form, name_in(patch.body)])
            if not base:
                result[id(patch.body), ""] = patch, patch.item
                continue
            # Patches in another folder make a Helm release of their own, as an overlay would.
            is_apart = not (patch.is_named or _is_beside(patch.file, base.file))
            key = id(base.body), folder_of(patch.file) if is_apart else ""
            _, so_far = result.get(key, (base, base.item))
            body, via = patches.merged(so_far.body, patch.body), (patch.file,) if is_apart else ()
            result[key] = base, Item(base.form, body, via)
            self.used.add(identity(patch.file))
        return result.values()

    def _releases(
        self, found: Found, item: Item, context: Context, variant: str | None
    ) -> list[Release]:
        if self._scanner.is_ignored(item.body.start.file) and not found.is_named:
            return []
        self.readable.append((item, context))
        try:
            releases = list(kinds.READERS[item.kind](item.body, context))
        except Unreadable as fault:
            self._scanner.faults[str(fault.place)] = fault
            return []
        for release in releases:
            release.via, release.context = item.via, context
            release.failure = item.fault or release.failure
            release.variant = ", ".join(filter(None, (variant, release.variant))) or None
            if base := item.patched_base:
                message = f"{base} was checked only with its patches. Name it to check it alone."
                release.remark(Place(base), message)
            for place, what, text in item.unapplied:
                if text:
                    release.pass_over_patch(place, what, text)
                else:
                    release.add_gap(what, place)
        return releases


def _is_beside(file: str, other: str) -> bool:
    return identity(folder_of(file)) == identity(folder_of(other))


def _base_of(patch: Found, namesakes: Sequence[Found]) -> Found | None:
    """Finds the object that a patch changes: the one named before it, or the only one that fits."""
    if patch.is_named:
        place = (patch.position, patch.body.start.line or 0)
        earlier = [it for it in namesakes if (it.position, it.body.start.line or 0) < place]
        return next(iter(earlier[-1:] or namesakes), None)
    candidates = [it for it in namesakes if _is_beside(it.file, patch.file)] or namesakes
    return candidates[0] if len(candidates) == 1 else None
