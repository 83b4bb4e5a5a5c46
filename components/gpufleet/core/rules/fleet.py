"""One operator can serve these pools."""

import re
from collections.abc import Iterator

from gpufleet.core.cluster_wide import Need, needs_of
from gpufleet.core.pool import Pool
from gpufleet.core.rules.base import Problem, Subject, error


@error
def pools_disagree(subject: Subject) -> Iterator[Problem]:
    """Two pools need different values for a setting that the operator has once per cluster: the
    toolkit, its environment, CDI or the driver's directory.

    Fix: Give the pools the same kind of node image, or put them in separate clusters.
    """
    first: dict[str, tuple[Pool, Need]] = {}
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


def _wants(pool: Pool, need: Need) -> str:
    value = "at its default" if need.value is None else f"set to {str(need.value).lower()}"
    return f"{pool.name!r} ({pool.platform.name}) needs {need.key} {value}"


@error
def talos_too_old(subject: Subject) -> Iterator[Problem]:
    """Before Talos 1.13 the toolkit extension generates no CDI specifications, so the operator
    cannot run GPU containers.

    Fix: Upgrade the pool to Talos 1.13, or use the standalone device plugin.
    """
    for pool in subject.pools:
        version = re.match(r"talos v?(\d+)\.(\d+)", pool.os)
        if pool.runs_containers and version and (int(version[1]), int(version[2])) < (1, 13):
            yield Problem(
                "pools",
                f"The operator cannot run GPU containers on pool {pool.name!r} ({pool.os}).",
                "Upgrade it to Talos 1.13, or use DevicePluginRelease in the operator's place.",
            )
