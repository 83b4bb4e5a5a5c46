"""Each component's requests, limits and probes are valid, and leave it room to work."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from gpufleet.core.kube.quantities import GI, MI, amount
from gpufleet.core.rules.base import Violation, error, set_value, warning
from gpufleet.core.rules.pool_driver import PoolDriver
from gpufleet.core.rules.subject import Site, Subject
from gpufleet.core.text import described
from gpufleet.core.values import NFD, Opaque, lookup, merge

_TOPOLOGY = f"{NFD}.topologyUpdater"

# The chart's own requests and limits. Helm merges the user's numbers into these.
_DEFAULTS = {
    "operator": {
        "limits": {"memory": "350Mi", "cpu": "500m"},
        "requests": {"memory": "100Mi", "cpu": "200m"},
    },
    f"{NFD}.master": {"limits": {"memory": "4Gi"}, "requests": {"memory": "128Mi", "cpu": "100m"}},
    f"{NFD}.worker": {"limits": {"memory": "512Mi"}, "requests": {"memory": "64Mi", "cpu": "5m"}},
    f"{NFD}.gc": {"limits": {"memory": "1Gi"}, "requests": {"memory": "128Mi", "cpu": "10m"}},
    _TOPOLOGY: {"limits": {"memory": "60Mi"}, "requests": {"memory": "40Mi", "cpu": "50m"}},
}


class _Need(NamedTuple):
    """In MiB. NVIDIA publishes no figures, so these are judged from public reports."""

    least: int
    ample: int


_USUAL_NEED = _Need(64, 256)
_NEEDS = {
    "operator": _Need(200, 350),
    "dcgmExporter": _Need(512, 1024),
    "dcgm": _Need(512, 1024),
    "toolkit": _Need(128, 512),
    "validator": _Need(128, 512),
    "migManager": _Need(128, 512),
    f"{NFD}.master": _Need(128, 4096),
    _TOPOLOGY: _Need(128, 256),
}
_DENSE_NODE_GPUS, _DENSE_DCGM_NEED = 8, _Need(768, 1024)
_BUILD_MEMORY, _BUILD_CORES, _BUILD_SECONDS = 4 * GI, 1, 300


def _sections(subject: Subject) -> Iterator[tuple[str, Any]]:
    """Yields each running component's section, with the `resources` that are in effect there."""
    values = subject.values
    running = sorted(subject.placement.components)
    if values.on("nfd.enabled"):
        running += [f"{NFD}.{daemon}" for daemon in ("master", "worker", "gc")]
        running += [_TOPOLOGY] if lookup(values.given, f"{_TOPOLOGY}.enable") is True else []
    for section in running:
        given = lookup(values.given, f"{section}.resources", {})
        is_read = section in _DEFAULTS or f"{section}.resources" in values.sections
        if is_read and isinstance(given, Mapping) and (given or section == _TOPOLOGY):
            yield section, merge(_DEFAULTS.get(section, {}), given)


def _of(resources: Any, kind: str) -> Mapping[str, Any]:
    found = lookup(resources, kind)
    return found if isinstance(found, Mapping) else {}


@error("resources-invalid")
def resources_invalid(subject: Subject) -> Iterator[Violation]:
    """Kubernetes refuses a quantity such as `512MB`, and a request above its limit. The operator
    and NFD have defaults, which Helm keeps beside the numbers that you give. An operand that asks
    for a GPU draws a warning, as it takes one from the workloads or waits for itself.

    Fix: Correct the number, or give both the request and the limit.
    """
    for section, resources in _sections(subject):
        limits, requests = _of(resources, "limits"), _of(resources, "requests")
        for kind, numbers in (("limits", limits), ("requests", requests)):
            key = f"{section}.resources.{kind}"
            for name, quantity in numbers.items():
                if quantity is None or isinstance(quantity, Opaque):
                    continue
                if amount(quantity) is None:
                    given = repr(quantity) if isinstance(quantity, str) else described(quantity)
                    message = f"The {name} in {key} is {given}, which is not a quantity."
                    yield Violation(key, message, "Write it as 512Mi for memory, or 500m for cpu.")
                elif str(name).startswith("nvidia.com/") and amount(quantity):
                    message = f"{section} asks for {name}, which the operands need not reserve."
                    yield Violation(key, message, "Remove it.", certain=False)
        for name, request in requests.items():
            limit = amount(limits.get(name))
            if limit is not None and (amount(request) or 0) > limit:
                message = f"The {name} request, {request}, is above the limit, {limits[name]}."
                fix = "Give both, with the request at or below the limit."
                yield Violation(f"{section}.resources", message, fix)


@warning("limit-too-small")
def limit_too_small(subject: Subject, site: Site) -> Iterator[Violation]:
    """A component is killed when it outgrows its memory limit. The driver compiles its modules at
    each start, which takes gigabytes, and is also killed if that outlasts its startup probe. DCGM
    uses about 500 MiB, and more with eight GPUs. NVIDIA publishes no figures, so these thresholds
    are judged from public reports.

    Fix: Raise the limit, or remove it.
    """
    counts = [site.pool.gpu_count or 0, *(machine.gpu_count for machine in site.machines)]
    for section, resources in _sections(subject):
        need = _NEEDS.get(section, _USUAL_NEED)
        if section.startswith("dcgm") and max(counts) >= _DENSE_NODE_GPUS:
            need = _DENSE_DCGM_NEED
        if section == "dcgmExporter" and subject.values.on("dcgm.enabled"):
            need = _USUAL_NEED  # The engine, which takes the memory, is then in another pod.
        limit = lookup(resources, "limits.memory")
        if section != "driver" and 0 < (amount(limit) or 0) < need.least * MI:
            message = f"{section} is limited to {limit} of memory, and may need {need.least}Mi."
            yield set_value(f"{section}.resources.limits.memory", f"{need.ample}Mi", message)
    if (driver := PoolDriver.of(subject, site)) and not driver.is_precompiled:
        yield from _build_limits(driver)


def _build_limits(driver: PoolDriver) -> Iterator[Violation]:
    limits = driver.get("resources.limits")
    memory, cores = lookup(limits, "memory"), lookup(limits, "cpu")
    if 0 < (amount(memory) or 0) < _BUILD_MEMORY:
        message = f"The driver compiles its modules at each start, which {memory} cannot hold."
        yield driver.set("resources.limits.memory", "16Gi", message)
    if 0 < (amount(cores) or 0) < _BUILD_CORES:
        message = f"With a cpu limit of {cores}, the driver's build may outlast its startup probe."
        yield driver.set("resources.limits.cpu", "4", message)
    delay, period, tries = (
        driver.get(f"startupProbe.{name}")
        for name in ("initialDelaySeconds", "periodSeconds", "failureThreshold")
    )
    is_known = all(type(n) is int for n in (delay, period, tries))
    if is_known and (seconds := delay + period * tries) < _BUILD_SECONDS:
        message = f"The driver is killed unless it has compiled within {seconds} seconds."
        enough = max(120, _BUILD_SECONDS * 4 // max(period, 1))
        yield driver.set("startupProbe.failureThreshold", enough, message)
