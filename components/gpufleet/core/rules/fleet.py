"""One operator can serve these pools."""

from collections.abc import Iterator

from gpufleet.core.cluster_wide import needs_of
from gpufleet.core.pool import Pool
from gpufleet.core.rules.base import Problem, Source, Subject, error, set_value
from gpufleet.core.text import listed
from gpufleet.core.values import Setting


@error
def pools_disagree(subject: Subject) -> Iterator[Problem]:
    """Two pools need different values for a setting that the operator has once per cluster: the
    toolkit, its environment, CDI or the driver's directory.

    Fix: Give the pools the same kind of node image, or put them in separate clusters.
    """
    if subject.source is not Source.PROGRAM:
        return  # What a pool needs follows from who owns its layers, which only a program states.
    first: dict[str, tuple[Pool, Setting]] = {}
    for pool in subject.pools:
        for need in needs_of(pool):
            other, others_need = first.setdefault(need.key, (pool, need))
            if others_need.value != need.value:
                yield Problem(
                    need.key,
                    f"One operator cannot serve both pools: {_wants(other, others_need)}, "
                    f"and {_wants(pool, need)}.",
                    "Give both the same kind of node image, or put them in separate clusters.",
                )


def _wants(pool: Pool, need: Setting) -> str:
    value = "at its default" if need.value is None else f"set to {str(need.value).lower()}"
    return f"{pool.name!r} ({pool.platform.name}) needs {need.key} {value}"


@error
def runtimes_differ(subject: Subject) -> Iterator[Problem]:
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
