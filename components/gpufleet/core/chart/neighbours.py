"""Other software that decides whether the operator's work has an effect.

A second device plugin may hand out the same GPUs, and a Prometheus must select the exporter's
ServiceMonitor. The defaults here are those of each project's own chart.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gpufleet.core.kube.labels import GPU_RESOURCE
from gpufleet.core.kube.objects import Object
from gpufleet.core.kube.taints import Toleration
from gpufleet.core.values import Placeholder, lookup, mappings_in, merge, nested

DRA_DRIVER = "gpu.nvidia.com"
RELEASE_LABEL = "release"
UNKNOWN = Placeholder("<unknown>")


class Product(NamedTuple):
    """A device plugin or a DRA driver that offers NVIDIA's GPUs."""

    name: str
    chart: str | None
    """A pattern for the name of its chart."""
    container: str
    """A pattern for its container's image, or for the program that runs there."""
    resource: str = GPU_RESOURCE
    resource_key: str | None = None
    switch: str | None = None
    selector_keys: Sequence[str] = ("nodeSelector",)
    selector: Mapping[str, str] = {}
    section: str = ""
    """What comes before `affinity` and `tolerations` in its values."""
    tolerated: Sequence[str] = (GPU_RESOURCE,)
    source: str = ""
    """A pattern for its repository, if another product's chart has the same name."""


PRODUCTS = (
    Product(
        "HAMi",
        "hami",
        r"projecthami/hami[:@ ].*nvidia-device-plugin",
        resource_key="resourceName",
        switch="devicePlugin.enabled",
        # Older charts spell it in the second way.
        selector_keys=("devicePlugin.nvidiaNodeSelector", "devicePlugin.nvidianodeSelector"),
        selector={"gpu": "on"},
        section="devicePlugin.",
        tolerated=(),
    ),
    Product(
        "Nebuly's device plugin",
        "nvidia-device-plugin",
        r"nebuly-ai/k8s-device-plugin",
        selector={"nos.nebuly.com/gpu-partitioning": "mps"},
        source=r"nebuly|\bnos\b",
    ),
    Product(
        "NVIDIA's standalone device plugin",
        "nvidia-device-plugin",
        # The image also holds programs that offer no GPU.
        r"nvidia/k8s-device-plugin(?!.*(gpu-feature-discovery|mps-control-daemon|config-manager))",
        switch="devicePlugin.enabled",
    ),
    Product(
        "NVIDIA's DRA driver",
        "nvidia-dra-driver-gpu|dra-driver-nvidia-gpu|k8s-dra-driver(?:-gpu)?",
        r"\bgpu-kubelet-plugin",
        resource=DRA_DRIVER,
        switch="resources.gpus.enabled",
        selector_keys=("kubeletPlugin.nodeSelector",),
        section="kubeletPlugin.",
    ),
    Product(
        "Volcano's vGPU plugin",
        "volcano-vgpu-device-plugin",
        "/volcano-vgpu-device-plugin",
        resource="volcano.sh/vgpu-number",
        tolerated=("volcano.sh/gpu-memory",),
    ),
    Product("Volcano's device plugin", None, "/volcano-device-plugin", "volcano.sh/gpu-memory"),
    Product("Alibaba's gpushare plugin", None, "/k8s-gpushare-plugin", "aliyun.com/gpu-mem"),
    Product("Google's device plugin", None, "/nvidia-gpu-device-plugin"),
)

PROMETHEUS_CHARTS = {"kube-prometheus-stack": True, "rancher-monitoring": False}
"""Each chart that makes a Prometheus, and whether that selects by the Helm release's name."""
OTHER_COLLECTORS = "victoria-metrics-(?:k8s-stack|operator)|k8s-monitoring|alloy|kube-prometheus"
"""A pattern for charts that can read ServiceMonitors too, by rules that are not modelled."""
# Every chart above has one of these in its name. Looking for them is faster than any pattern.
_TELLING_WORDS = (
    *("hami", "device-plugin", "dra-driver", "kube-prometheus", "rancher-monitoring"),
    *("victoria-metrics", "k8s-monitoring", "alloy"),
)


class Plugin(NamedTuple):
    """One installation of a product."""

    product: Product
    place: str
    resource: Any
    selector: Any
    affinity: Any
    tolerations: Sequence[Toleration]
    is_certain: bool = True
    """Whether all its settings were read, and it is known to be on the operator's cluster."""


class Scraper(NamedTuple):
    """A Prometheus, or something else that may collect the exporter's metrics."""

    place: str
    server: Object | None = None
    """Its object. None if it may collect the metrics in another way than by a selector."""
    is_fully_read: bool = True


class Nearby(NamedTuple):
    """What else the files install on the cluster of one Helm release of the operator."""

    plugins: Sequence[Plugin] = ()
    scrapers: Sequence[Scraper] = ()
    namespace: str | None = None
    """The operator's own, if the files state it."""
    namespace_labels: Mapping[str, str] | None = None
    """None unless the files declare that namespace."""


def is_mentioned_in(text: str) -> bool:
    """Whether a file may install one of these charts, or be a monitor for the exporter."""
    return any(word in text for word in _TELLING_WORDS) or ("dcgm" in text and "Monitor" in text)


def is_chart(pattern: str, chart: Any) -> bool:
    """Whether a chart's name, path or address is that of a chart whose name fits the pattern."""
    ending = r"(-v?\d[\w.]*|\.tgz|[:@][^/]*)?/?$"
    return isinstance(chart, str) and bool(re.search(rf"(^|/)({pattern}){ending}", chart))


def product_of_chart(chart: Any, repository: Any) -> Product | None:
    fitting = (it for it in PRODUCTS if it.chart and is_chart(it.chart, chart))
    return next((it for it in fitting if re.search(it.source, f"{chart} {repository}")), None)


def plugin_in_values(product: Product, values: Mapping[str, Any], place: str) -> Plugin | None:
    """Returns what a Helm release of the product runs, unless its values turn that off."""
    is_on = lookup(values, product.switch, True) if product.switch else True
    if is_on is False or is_on is None:
        return None
    selector: Any = product.selector
    for key in product.selector_keys:
        given = lookup(values, key, {})
        # Helm merges a mapping with the default, and null deletes.
        is_merged = isinstance(given, Mapping) and isinstance(selector, Mapping)
        selector = merge(selector, given) if is_merged else given
    if isinstance(selector, Mapping):
        selector = {key: value for key, value in selector.items() if value is not None}
    usual = [{"key": key, "operator": "Exists"} for key in product.tolerated]
    return Plugin(
        product,
        place,
        (product.resource_key and lookup(values, product.resource_key)) or product.resource,
        selector,
        lookup(values, f"{product.section}affinity"),
        mappings_in(lookup(values, f"{product.section}tolerations", usual)),
        is_certain=is_on is True,
    )


def plugin_in_daemonset(daemonset: Object, place: str) -> Plugin | None:
    pod = lookup(daemonset, "spec.template.spec")
    containers = [
        " ".join(f"{it.get('image')} {it.get('command')} {it.get('args')}".split())
        for it in mappings_in(lookup(pod, "containers"))
    ]
    fitting = (it for it in PRODUCTS if any(re.search(it.container, text) for text in containers))
    product, selector = next(fitting, None), lookup(pod, "nodeSelector")
    # A copy of one of the operator's own DaemonSets is no second plugin.
    owners = mappings_in(lookup(daemonset, "metadata.ownerReferences"))
    if not product or any(str(it.get("apiVersion")).startswith("nvidia.com/") for it in owners):
        return None
    product, tolerations = product._replace(switch=None), mappings_in(pod.get("tolerations"))
    plugin = Plugin(product, place, product.resource, selector, pod.get("affinity"), tolerations)
    return plugin._replace(is_certain=not product.resource_key)  # A ConfigMap may rename it.


def scraper_in_values(
    values: Mapping[str, Any], release_name: str | None, place: str, *, selects_by_name: bool
) -> Scraper | None:
    """Returns the Prometheus that a Helm release of kube-prometheus-stack makes, if any."""
    if lookup(values, "prometheus.enabled") is False:
        return None
    spec = lookup(values, "prometheus.prometheusSpec")
    own_jobs = (
        lookup(spec, "additionalScrapeConfigs"),
        *(lookup(values, f"prometheus.additional{it}Monitors") for it in ("Service", "Pod")),
    )
    if re.search("(?i)dcgm|gpu|prometheus_io_scrape", str(own_jobs)):
        return Scraper(place)
    selector = lookup(spec, "serviceMonitorSelector") or {}
    by_name = lookup(spec, "serviceMonitorSelectorNilUsesHelmValues", selects_by_name)
    if by_name and not selector:
        selector = {"matchLabels": {RELEASE_LABEL: release_name or UNKNOWN}}
    selectors = {
        "serviceMonitorSelector": selector,
        "serviceMonitorNamespaceSelector": lookup(spec, "serviceMonitorNamespaceSelector") or {},
    }
    has_unseen_jobs = lookup(spec, "additionalScrapeConfigsSecret.enabled")
    is_fully_read = not (has_unseen_jobs or isinstance(by_name, Placeholder))
    return Scraper(place, nested("spec", selectors), is_fully_read)
