"""The operator fits in with the other device plugins and the Prometheus servers in the files."""

from collections.abc import Iterator, Mapping
from typing import Any

from gpufleet.core import kinds
from gpufleet.core.chart.neighbours import DRA_DRIVER, RELEASE_LABEL, UNKNOWN, Plugin, Scraper
from gpufleet.core.kube import affinity, labels
from gpufleet.core.kube.objects import manifest
from gpufleet.core.kube.prometheus import selection
from gpufleet.core.kube.taints import untolerated
from gpufleet.core.rules.base import Violation, assumption, error, warning
from gpufleet.core.rules.subject import Site, Subject
from gpufleet.core.text import listed
from gpufleet.core.values import Opaque, as_text, holds, lookup, mappings_in, merge, nested

_OWN_PLUGIN_LABEL = f"{labels.DEPLOY_PREFIX}device-plugin"
_ON_EVERY_GPU_NODE = dict.fromkeys((_OWN_PLUGIN_LABEL, *labels.NVIDIA_PCI_VARIANTS), "true")
_PLUGIN = "devicePlugin.enabled"
_MONITOR = "dcgmExporter.serviceMonitor"
_LABELS = f"{_MONITOR}.additionalLabels"
_SELECTOR, _NAMESPACE_SELECTOR = "serviceMonitorSelector", "serviceMonitorNamespaceSelector"


@error("second-device-plugin", on=[kinds.CHECK])
def second_device_plugin(subject: Subject, site: Site) -> Iterator[Violation]:
    """The files also install a plugin that registers the operator's resource on the same nodes:
    HAMi, NVIDIA's standalone plugin, Nebuly's or Google's, or a second DRA driver. The kubelet
    listens to whichever started last, so a restart changes what the node offers.

    It is an error only if both are in one file, one overlay, or files that you name together, and
    the pool has the labels that the other plugin selects. Otherwise it is a warning. In a folder,
    a plugin belongs to the operator that is nearest in the tree, and never to one under another
    folder of `clusters`, `environments` or `overlays`.

    Fix: Turn one of them off. To have each serve its own nodes, give the other plugin a node
    selector, and label its nodes `nvidia.com/gpu.deploy.device-plugin=false`.
    """
    for plugin in subject.nearby.plugins:
        if (resource := _own_resource(site)) and plugin.resource == resource:
            yield from _clash(site, plugin, f"also registers {resource}", "the later one wins")


@warning("gpus-offered-twice", on=[kinds.CHECK])
def gpus_offered_twice(subject: Subject, site: Site) -> Iterator[Violation]:
    """The files also install something that offers the same GPUs under another name, such as
    Volcano's vGPU plugin, or NVIDIA's DRA driver with `resources.gpus` on. Neither knows what the
    other has handed out, so two pods can get one GPU. If you renamed HAMi's resource to run both,
    `check` puts this in its closing note.

    Fix: Turn one of them off, or give each its own nodes.
    """
    own = _own_resource(site)
    for plugin in subject.nearby.plugins:
        if own and plugin.resource != own:
            does, is_renamed = "also offers the GPUs", plugin.resource != plugin.product.resource
            for found in _clash(site, plugin, does, "two pods can get the same one"):
                yield found._replace(is_assumption=found.is_assumption or is_renamed)


def _own_resource(site: Site) -> str | None:
    if site.operand("dra-driver"):
        return DRA_DRIVER
    # If the operator may remove such a label, opt-out-label-stripped says so.
    opts_out = "false" in map(site.node.labels.get, (_OWN_PLUGIN_LABEL, labels.ALL_OPERANDS))
    return labels.GPU_RESOURCE if site.operand("device-plugin") and not opts_out else None


def _clash(site: Site, plugin: Plugin, does: str, result: str) -> Iterator[Violation]:
    """Reports the plugin, unless it is known to keep off the pool."""
    known, product = {**_ON_EVERY_GPU_NODE, **site.node.known_labels}, plugin.product
    selector = plugin.selector if isinstance(plugin.selector, Mapping) else {}
    wanted = {key: as_text(it) for key, it in selector.items() if not isinstance(it, Opaque)}
    is_admitted = affinity.admits(plugin.affinity, known)
    is_repelled = untolerated(site.node.taints, plugin.tolerations)
    if is_admitted is False or is_repelled or any(known.get(k, v) != v for k, v in wanted.items()):
        return
    missing = [f"{key}={value}" for key, value in wanted.items() if key not in known]
    is_selected = not missing and is_admitted is True
    where = f"nodes labelled {listed(missing)}" if missing else "the nodes that it selects"
    message = (
        f"{product.name} in {plugin.place} {does} on {site if is_selected else where}, so {result}."
    )
    if not plugin.is_certain:
        message += " This assumes that it runs on the same cluster, with the values that were read."
    placing = (plugin.selector, plugin.affinity, plugin.tolerations)
    # An affinity may keep it off the nodes by a label that was not stated.
    is_plain = not (affinity.required_terms(plugin.affinity) or holds(placing, Opaque))
    is_seen = plugin.is_certain and is_plain
    other = f"set its {product.switch} to false" if product.switch else "remove it"
    if site.operand("dra-driver"):
        violation = Violation("gpuCluster.deployCR", message, f"On this cluster, {other}.")
    else:
        fix = (
            f"Set {_PLUGIN} to false, or label those nodes {_OWN_PLUGIN_LABEL}=false. "
            f"To keep the operator's plugin there instead of that one, {other}."
        )
        # Where the other plugin serves only some nodes, the rest still need the operator's.
        is_everywhere = is_selected and plugin.resource == labels.GPU_RESOURCE and not selector
        patch = nested(_PLUGIN, False) if is_everywhere and is_seen else None
        violation = Violation(_PLUGIN, message, fix, patch)
    # A pool whose labels were given probably lacks the others.
    is_unlikely = site.has_stated_labels and not is_selected
    yield violation._replace(certain=is_seen and is_selected, is_assumption=is_unlikely)


@warning("monitor-not-selected", on=[kinds.CHECK])
def monitor_not_selected(subject: Subject) -> Iterator[Violation]:
    """The files install a Prometheus, and it would not scrape the DCGM exporter. A Prometheus
    reads only the ServiceMonitors whose labels and namespace its selectors match. By default, that
    of kube-prometheus-stack wants the label `release` with the name of its Helm release. Before
    chart 26.7 the operator makes no ServiceMonitor unless asked to. GPUs still work.

    One Prometheus that selects it is enough, and so is a monitor or a scrape job of your own for
    the exporter. What `check` cannot tell from the files is in its closing note.

    Fix: Add the labels in `dcgmExporter.serviceMonitor.additionalLabels`, or widen the selector.
    """
    values, scrapers = subject.values, subject.nearby.scrapers
    if not scrapers or "dcgmExporter" not in subject.placement.components:
        return
    # OpenShift has a Prometheus of its own, for which the operator labels its namespace.
    if any(not it.server for it in scrapers) or any(p.platform.uses_olm for p in subject.pools):
        return
    if values.on(switch := f"{_MONITOR}.enabled"):
        misses = [_miss(subject, scraper) for scraper in scrapers]
    elif values.is_given(switch) and not subject.is_policy:
        return
    else:
        message = f"The exporter has no ServiceMonitor for the Prometheus in {scrapers[0].place}."
        misses = [Violation(switch, message, f"Set {switch} to true.", nested(switch, True))]
    if found := [*filter(None, misses)] if all(misses) else []:
        is_unseen = subject.unread_values or not all(it.is_fully_read for it in scrapers)
        is_unsure = bool(is_unseen) or any(it.is_assumption for it in found)
        yield next((it for it in found if it.patch), found[0])._replace(is_assumption=is_unsure)


def _miss(subject: Subject, scraper: Scraper) -> Violation | None:
    """Says why one Prometheus does not select the monitor. None if it does, or may."""
    nearby, server, given = subject.nearby, scraper.server or {}, subject.values.get(_LABELS)
    own = {"app": f"nvidia-dcgm-exporter{'-dra' if subject.values.uses_dra else ''}"}
    own |= given if isinstance(given, Mapping) else {}
    selector, of_namespaces = (
        lookup(server, f"spec.{it}") for it in (_SELECTOR, _NAMESPACE_SELECTOR)
    )
    start = f"The Prometheus in {scraper.place}"
    if lookup(selector, ("matchLabels", RELEASE_LABEL)) is UNKNOWN and RELEASE_LABEL not in own:
        message = f"{start} selects only ServiceMonitors with the label {RELEASE_LABEL}."
        return Violation(_LABELS, message, f"Add it to {_LABELS}, with that Helm release's name.")
    if holds(given, Opaque) or not (_is_plain(selector) and _is_plain(of_namespaces)):
        return None
    home = lookup(server, "metadata.namespace")
    server = merge(server, nested("metadata.namespace", home))
    namespace = manifest("v1", "Namespace", nearby.namespace or "")
    namespace["metadata"]["labels"] = nearby.namespace_labels
    lacking, namespace_lacks = selection(server, own, namespace)
    if lacking is None:  # Another value for a label that is there already may do.
        lacking = selection(server, {"app": own["app"]}, namespace).labels or None
    if lacking is None:
        message = f"{start} has no {_SELECTOR} that can match the exporter's ServiceMonitor."
        return Violation(_LABELS, message, f"Give it a {_SELECTOR} that does, such as {{}}.")
    if lacking:
        message = f"{start} selects only ServiceMonitors labelled {_pairs(lacking)}."
        return Violation(_LABELS, message, f"Add that to {_LABELS}.", nested(_LABELS, lacking))
    if namespace_lacks == {}:
        return None
    is_known = isinstance(home, str) if of_namespaces is None else True
    fix = f"Give it a {_NAMESPACE_SELECTOR} that matches the operator's namespace, such as {{}}."
    if namespace_lacks:
        is_known = nearby.namespace_labels is not None
        fix = f"Label the operator's namespace {_pairs(namespace_lacks)}."
    if nearby.namespace and is_known:
        message = f"{start} does not look for ServiceMonitors in the namespace {nearby.namespace}."
        return Violation(_MONITOR, message, fix)
    return assumption(_MONITOR, f"{start} looks for ServiceMonitors only in some namespaces.", fix)


def _pairs(wanted: Mapping[str, str]) -> str:
    return listed(f"{key}={value}" for key, value in wanted.items())


def _is_plain(selector: Any) -> bool:
    """Whether a selector is absent, or is well formed and holds nothing that is filled in later."""
    if not isinstance(selector, Mapping):
        return selector is None
    expressions = mappings_in(selector.get("matchExpressions"))
    return (
        not holds(selector, Opaque)
        and isinstance(selector.get("matchLabels") or {}, Mapping)
        and all(isinstance(it.get("key"), str) for it in expressions)
        and all(isinstance(it.get("values") or [], list) for it in expressions)
    )
