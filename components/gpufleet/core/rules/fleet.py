"""One operator can serve these pools."""

from collections.abc import Iterator

from gpufleet.core.kube import labels
from gpufleet.core.pools.needs import needs
from gpufleet.core.pools.pool import Pool
from gpufleet.core.rules.base import Violation, error, set_value, warning
from gpufleet.core.rules.subject import Site, Source, Subject
from gpufleet.core.text import listed
from gpufleet.core.values import Setting, mappings_in

_SEPARATE = "Give both the same kind of node image, or put them in separate clusters."
_OPT_OUT = " and ".join(f"{key}={value}" for key, value in labels.TOOLKIT_OPT_OUT.items())
_FIXES = {
    "mig.strategy": "Give every MIG pool the same mig_strategy. MPS needs single.",
    "toolkit.enabled": f"{_SEPARATE} Or give the pool with its own toolkit the labels {_OPT_OUT}.",
}


@error("pools-disagree", names_pools=True)
def pools_disagree(subject: Subject) -> Iterator[Violation]:
    """Two pools need different values for a setting that the operator has once per cluster: the
    toolkit, its environment, CDI, the driver's directory or the MIG strategy. The pool that comes
    first in `pools` gets its value, so the finding names the later one.

    Fix: Give the pools the same kind of node image, or put them in separate clusters.
    """
    if subject.source is not Source.PROGRAM:
        return  # What a pool needs follows from who owns its layers, which only a program states.
    values = subject.values
    first: dict[str, tuple[Pool, Setting]] = {}
    for pool, need in needs(subject.pools, has_nri=values.line.has_nri):
        other, others_need = first.setdefault(need.key, (pool, need))
        is_ignored = values.uses_dra and values.is_ignored_under_dra(need.key)
        if need.value == others_need.value or is_ignored:
            continue
        wants = f"{_wants(other, others_need)}, and {_wants(pool, need)}"
        message = f"One operator cannot serve both pools: {wants}."
        fix = _FIXES.get(need.key, _SEPARATE)
        if pool.platform.host_runtime_class and need.key != "mig.strategy":
            fix = "Let the image bring the driver and toolkit on every pool, as aks_driver does."
        elif pool.cloud_plugin != other.cloud_plugin:
            fix = "Use GKE's own driver and plugin on every pool, or on none."
        yield Violation(need.key, message, fix, pool=pool.name)


def _wants(pool: Pool, need: Setting) -> str:
    variables = listed(f"{item['name']}={item['value']}" for item in mappings_in(need.value))
    shown = variables or str(need.value).lower()
    value = "at its default" if need.value is None else f"set to {shown}"
    return f"{pool.name!r} ({pool.platform.name}) needs {need.key} {value}"


@warning("cdi-hook-missing")
def cdi_hook_missing(subject: Subject, site: Site) -> Iterator[Violation]:
    """With its toolkit and CDI both on, the operator's device plugin points containers at a hook
    that this toolkit installs. A node that opts out of the toolkit has no such file.

    Fix: Turn `cdi.enabled` off, or let the operator's toolkit onto every pool.
    """
    has_hook = subject.values.on("cdi.enabled") and subject.values.on("toolkit.enabled")
    if has_hook and site.operand("device-plugin") and not site.operand("container-toolkit"):
        message = f"GPU containers on {site} would need the operator's toolkit to start."
        yield set_value("cdi.enabled", False, message)


@error("runtimes-differ")
def runtimes_differ(subject: Subject) -> Iterator[Violation]:
    """The operator's toolkit configures one kind of container runtime for the whole cluster.

    Fix: Use one runtime on all GPU nodes, or turn `cdi.nriPluginEnabled` on.
    """
    by_runtime = {
        site.node.runtime.partition(":")[0]: site
        for site in subject.sites
        if site.node.runtime and site.operand("container-toolkit")
    }
    if len(by_runtime) > 1 and not subject.values.on("cdi.nriPluginEnabled"):
        pools = listed(f"{site} ({runtime})" for runtime, site in by_runtime.items())
        yield set_value("cdi.nriPluginEnabled", True, f"One toolkit cannot configure {pools}.")
