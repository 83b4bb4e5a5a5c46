"""Finds the device plugins and Prometheus servers that the files install beside the operator.

The usual readers go over the objects once more for each other chart that is mentioned. What goes
wrong there is not reported, since those charts are not what is being checked.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from importlib import import_module
from itertools import pairwise, takewhile
from operator import eq
from pathlib import Path, PurePath
from typing import Any

from gpufleet.core.chart import neighbours
from gpufleet.core.chart.neighbours import Nearby, Plugin, Scraper
from gpufleet.core.helm_yaml import Located, Place
from gpufleet.core.inputs import templates
from gpufleet.core.inputs.discovery import Scanner, is_terraform
from gpufleet.core.inputs.files import Files, Unreadable, identity
from gpufleet.core.inputs.neighbours import Context, name_in
from gpufleet.core.inputs.objects import Found, ObjectReader
from gpufleet.core.inputs.overlays import Item
from gpufleet.core.inputs.readers import argo, kinds, kustomize_charts, local_chart
from gpufleet.core.inputs.release import Release
from gpufleet.core.kube.objects import labels_of
from gpufleet.core.kube.prometheus import SCRAPERS
from gpufleet.core.values import Placeholder, lookup, mappings_in, merge, nested

_ONE_FOLDER_EACH = {"clusters", "environments", "envs", "overlays", "regions", "sites"}
_FOR_ALL = {"base", "common", "shared", "all"}
_NOT_DEPLOYED = {"archive", "docs", "example", "examples", "test", "testdata", "tests"}
_TARGET = "spec.targetNamespace"
_SWITCHES = ("condition", "installed", "kubeContext", "spec.kubeConfig", "spec.suspend")
_NAMESPACE_KEYS = (_TARGET, "spec.destination.namespace", "defaultNamespace")


@dataclass(frozen=True)
class _Origin:
    """Where something is installed from, which is all that tells its cluster."""

    file: str
    """The outermost file that deploys it."""
    variant: str | None = None
    destination: Any = None
    """The cluster that an Argo CD Application names."""

    @cached_property
    def parts(self) -> tuple[str, ...]:
        return PurePath(identity(self.file)).parts

    @cached_property
    def cluster_folders(self) -> dict[str, str]:
        """For a file in `clusters/prod`, this maps `clusters` to `prod`."""
        pairs = pairwise(self.parts[:-1])
        return {
            top: name for top, name in pairs if top in _ONE_FOLDER_EACH and name not in _FOR_ALL
        }

    def shared_with(self, other: "_Origin") -> int:
        """Counts the parts with which both paths start."""
        return sum(takewhile(bool, map(eq, self.parts, other.parts)))

    def is_apart_from(self, other: "_Origin") -> bool:
        """Whether the two are evidently for different clusters."""
        pairs: list[tuple[Any, Any]]
        pairs = [(it, other.cluster_folders.get(top)) for top, it in self.cluster_folders.items()]
        pairs.append((self.destination, other.destination))
        if self.parts == other.parts:
            pairs.append((self.variant, other.variant))
        return any(own and its and own != its for own, its in pairs)


_Neighbour = tuple[_Origin, Plugin | Scraper | None]


def add_nearby(
    operators: Sequence[Release],
    scanner: Scanner,
    paths: Sequence[str],
    found: Sequence[Found],
    objects: ObjectReader,
) -> None:
    """Tells each Helm release of the operator what else is installed on its cluster."""
    if not operators:
        return
    finder = _Finder(scanner, paths, found, objects)
    plain = (_in_object(scanner.files, it) for it in objects.items if it.kind in kinds.NEIGHBOURS)
    everything = [*finder.in_helm_releases(), *plain]
    if not (others := [(origin, it) for origin, it in everything if it]):
        return
    origins, named = [*map(finder.origin_of, operators)], {PurePath(identity(it)) for it in paths}
    plugins: list[list[Plugin]] = [[] for _ in operators]
    scrapers: list[list[Scraper]] = [[] for _ in operators]
    for origin, other in others:
        for index in _nearest(origin, origins):
            own = origins[index]
            files = {PurePath(*origin.parts), PurePath(*own.parts)}
            is_together = len(files) == 1 or files <= named
            if not is_together and _NOT_DEPLOYED & {*origin.parts[origin.shared_with(own) : -1]}:
                continue
            if isinstance(other, Scraper):
                scrapers[index].append(other)
                continue
            is_alike = (origin.variant, origin.destination) == (own.variant, own.destination)
            is_certain = other.is_certain and is_together and is_alike
            plugins[index].append(other._replace(is_certain=is_certain))
    for index, release in enumerate(operators):
        namespace = finder.namespace_of(release)
        labels = _labels_of(namespace, found) if scrapers[index] else None
        release.nearby = Nearby(plugins[index], scrapers[index], namespace, labels)


def _nearest(origin: _Origin, operators: Sequence[_Origin]) -> list[int]:
    """Returns the indexes of the operators that are nearest in the tree and may share a cluster."""
    possible = (pair for pair in enumerate(operators) if not origin.is_apart_from(pair[1]))
    shared = {index: origin.shared_with(operator) for index, operator in possible}
    most = max(shared.values(), default=0)
    return [index for index, count in shared.items() if count == most]


def _labels_of(namespace: str | None, found: Sequence[Found]) -> Mapping[str, str] | None:
    """Returns every label that some file gives the namespace. None if no file declares it."""
    declared = [it.body for it in found if it.form == "Namespace" and name_in(it.body) == namespace]
    each = [labels for it in declared if isinstance(labels := labels_of(it), Mapping)]
    return {key: value for labels in each for key, value in labels.items()} if each else None


def _in_object(files: Files, item: Item) -> _Neighbour:
    start = item.body.start
    origin, place = _Origin((*item.via, start.file)[0]), str(start)
    if item.kind in ("ServiceMonitor", "PodMonitor"):
        is_for_exporter = "dcgm" in str(item.body.get("spec"))
        return origin, Scraper(place) if is_for_exporter else None
    is_fully_read = not (item.unapplied or item.fault or files.template_lines(start.file))
    body = templates.with_text_changed(
        item.body, lambda t: Placeholder(t) if templates.ACTION_OR_VARIABLE.search(t) else t
    )
    if item.kind in SCRAPERS:
        if namespace := item.metadata.get("namespace"):
            body = merge(body, nested("metadata.namespace", namespace))
        has_unseen_jobs = lookup(body, "spec.additionalScrapeConfigs")
        return origin, Scraper(place, body, is_fully_read and not has_unseen_jobs)
    plugin = neighbours.plugin_in_daemonset(body, place)
    return origin, plugin and plugin._replace(is_certain=plugin.is_certain and is_fully_read)


class _Finder:
    def __init__(
        self, scanner: Scanner, paths: Sequence[str], found: Sequence[Found], objects: ObjectReader
    ) -> None:
        self._files, self._found, self._objects = scanner.files, found, objects
        self._texts = dict(scanner.naming_neighbours)
        for path in filter(is_terraform, paths):
            with suppress(Unreadable):
                self._texts[path] = scanner.files.text(path)
        # The scanner is not asked for the text of a named file.
        named = (it for it in found if it.is_named and it.form != kinds.VALUES)
        self._texts |= {str(it.body.start): str(it.body) for it in named}
        self._documents = {it.body.start: it.body for it in found}

    def in_helm_releases(self) -> Iterator[_Neighbour]:
        for product in (it for it in neighbours.PRODUCTS if it.chart):
            for release in self._releases(str(product.chart), partial(_is_chart_of, product)):
                plugin = neighbours.plugin_in_values(product, release.values, str(release.place))
                if plugin and (self._is_conditional(release) or not _is_fully_read(release)):
                    plugin = plugin._replace(is_certain=False)
                yield self.origin_of(release), plugin
        for chart, by_name in neighbours.PROMETHEUS_CHARTS.items():
            for release in self._releases(chart):
                name, place = self._name_of(release), str(release.place)
                scraper = neighbours.scraper_in_values(
                    release.values, name, place, selects_by_name=by_name
                )
                if scraper and not _is_fully_read(release):
                    scraper = scraper._replace(is_fully_read=False)
                yield self.origin_of(release), scraper
        for release in self._releases(neighbours.OTHER_COLLECTORS):
            yield self.origin_of(release), Scraper(str(release.place))

    def _releases(
        self, pattern: str, is_sought: Callable[[Any, Any], bool] | None = None
    ) -> list[Release]:
        mention = rf"(?:{pattern})(?![-_]?[a-z])"
        mentioning = {file: text for file, text in self._texts.items() if re.search(mention, text)}
        if not mentioning:
            return []
        is_sought = is_sought or (lambda chart, _: neighbours.is_chart(pattern, chart))
        files = self._files.seeking(is_sought)
        releases = [*self._in_objects(files), *_in_terraform(mentioning, files)]
        used = {identity(file) for release in releases for file in release.sources}
        for chart in self._found:
            if chart.form == kinds.CHART_FILE and identity(chart.file) not in used:
                for release in local_chart.read(chart.body, Context(files)):
                    if len([*Path(chart.file).parent.glob("*values*.y*ml")]) > 1:
                        release.add_gap("the chart's other values files", release.place)
                    releases.append(release)
        return [release for release in releases if not release.off]

    def _in_objects(self, files: Files) -> Iterator[Release]:
        # The overlays keep only the operator's entries of helmCharts, so the others are added here.
        left_out = ("ClusterPolicy", kinds.HELM_CHARTS)
        readable = [pair for pair in self._objects.readable if pair[0].kind not in left_out]
        for found in (it for it in self._found if it.form == kinds.KUSTOMIZATION):
            for entry in mappings_in(found.body.get(kinds.HELM_CHARTS)):
                if isinstance(entry, Located) and kustomize_charts.is_ours(entry, files):
                    readable.append((Item(kinds.HELM_CHARTS, entry), Context(files)))
        for item, context in readable:
            with suppress(Unreadable):
                for release in kinds.READERS[item.kind](item.body, context._replace(files=files)):
                    release.via, release.failure = item.via, item.fault or release.failure
                    for patch in item.unapplied:
                        release.add_gap(patch.what, patch.place)
                    yield release

    def _document_of(self, release: Release) -> Any:
        """Returns the object, or the entry in a list, that makes the Helm release."""
        place = release.place
        if document := self._documents.get(place):
            return lookup(document, "spec.template") or document
        for document in (it for at, it in self._documents.items() if at.file == place.file):
            if place == Place(place.file):
                return document
            for entry in mappings_in(document.get("releases") or document.get("helmCharts")):
                if isinstance(entry, Located) and entry.start == place:
                    return entry
        return None

    def origin_of(self, release: Release) -> _Origin:
        destination = lookup(self._document_of(release), "spec.destination")
        cluster = lookup(destination, "name") or lookup(destination, "server")
        is_own = cluster in ("in-cluster", "https://kubernetes.default.svc")
        return _Origin(
            (*release.via, release.place.file)[0],
            None if release.via else release.variant,
            None if release.is_unknown(cluster) else "in-cluster" if is_own else cluster,
        )

    def namespace_of(self, release: Release) -> str | None:
        document = self._document_of(release)
        # An overlay may move the object itself to another namespace.
        keys = (*_NAMESPACE_KEYS, "namespace", *([] if release.via else ["metadata.namespace"]))
        is_elsewhere = lookup(document, "kind") in (
            "Application",
            "ClusterPolicy",
            "HelmChartConfig",
        )
        stated = (lookup(document, key) for key in (_NAMESPACE_KEYS if is_elsewhere else keys))
        namespace = next(filter(None, stated), None)
        return (
            namespace if isinstance(namespace, str) and not release.is_unknown(namespace) else None
        )

    def _is_conditional(self, release: Release) -> bool:
        """Whether something that is not read may switch it off, or send it to another cluster."""
        document = self._document_of(release)
        has_switch = any(lookup(document, key) is not None for key in _SWITCHES)
        return bool(has_switch or release.umbrella_key or is_terraform(release.place.file))

    def _name_of(self, release: Release) -> str | None:
        """Returns the name that Helm is given, which the deploying tool may have put together."""
        document = self._document_of(release)
        sources = (lookup(source, "helm.releaseName") for source in argo.sources_of(document))
        stated = lookup(document, "spec.releaseName") or next(filter(None, sources), None)
        target = lookup(document, "kind") == "HelmRelease" and lookup(document, _TARGET)
        if target and not stated and release.name == name_in(document):
            return None if release.is_unknown(target) else f"{target}-{release.name}"
        return None if release.is_unknown(stated or name_in(document)) else release.name


def _in_terraform(texts: Mapping[str, str], files: Files) -> Iterator[Release]:
    for file, text in texts.items():
        if is_terraform(file) and "helm_release" in text:
            # Loading the HCL library takes longer than a whole check of a values file.
            terraform = import_module("gpufleet.core.inputs.readers.terraform")
            with suppress(Unreadable):
                yield from terraform.read(file, text, files)


def _is_chart_of(product: neighbours.Product, chart: Any, repository: Any) -> bool:
    return neighbours.product_of_chart(chart, repository) is product


def _is_fully_read(release: Release) -> bool:
    return not (release.gaps or release.failure or release.later_patches)
