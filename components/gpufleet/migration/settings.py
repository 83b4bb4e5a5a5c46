"""The arguments of GpuOsMigration, and what two pools must have in common."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, Literal, Required

from pydantic import PlainValidator
from typing_extensions import TypedDict

from gpufleet.arguments.pools import Pool
from gpufleet.arguments.validation import BadValue, default, strict_keys
from gpufleet.base.component import PoolComponent
from gpufleet.base.target import ClusterArgs
from gpufleet.core.catalog.platforms import Layer
from gpufleet.core.findings import Problems

Member = Pool | PoolComponent
StageName = Literal["start", "prepare", "handover", "drain", "finish"]


def _source(value: Any) -> Any:
    maker = value.func if isinstance(value, partial) else None
    if isinstance(value, Member) or (isinstance(maker, type) and issubclass(maker, PoolComponent)):
        return value
    fix = 'Give a Pool, or functools.partial(EksGpuNodePool, "name", ...) for any pool component.'
    raise BadValue(f"A {type(value).__name__} is not a pool.", fix)


Source = Annotated[Member | partial[Any], PlainValidator(_source)]


@strict_keys
class MigrationSettings(TypedDict, total=False):
    control_plane_version: Annotated[str | None, default(None, pattern=r"^\d+\.\d+$")]
    """The oldest control plane to accept, such as `4.18` on OpenShift or `1.34`. Default: any."""
    driver: Annotated[Literal["shared", "per-pool"] | None, default(None)]
    """`per-pool` gives each pool its own driver. `shared` [hands one driver
    over](migration.md#from-rhel-to-rhcos), and needs a new pool on RHCOS. Default: `shared` if the
    old pool runs RHEL on OpenShift."""
    min_gpus: Annotated[int | None, default(None, ge=1)]
    """GPUs that the new pool must offer before the drain. Default: room for every GPU pod."""
    drain_minutes: Annotated[float, default(30, gt=0)]
    """How long disruption budgets and slow pods may hold up the drain."""
    force: Annotated[bool, default(False)]
    """Go on although pods would be lost or left pending. Disruption budgets still hold."""
    waive: Annotated[Sequence[str], default([])]
    """Names of [rules](rules.md) that the migration and its gates skip."""


class GpuOsMigrationArgs(MigrationSettings, ClusterArgs, total=False):
    stage: Required[StageName]
    """The [stage](migration.md#stages) to reach. Move one stage for each `up`."""
    old: Required[Source]
    """A `functools.partial` of a pool component, which the migration builds until `finish`. Or a
    `Pool` or a built component, which you then delete yourself."""
    new: Required[Source]
    """The pool to move to, in the same forms as `old`. A `partial` is built from `prepare` on."""


def check_pools(
    old: Pool | None, new: Pool | None, shares_driver: bool, problems: Problems
) -> None:
    """Checks that work can move between the pools. One that this stage does not build is None."""
    for key, pool in (("old", old), ("new", new)):
        if pool and not pool.runs_containers:
            message = f"Pool {pool.name!r} runs virtual machines, which a drain cannot move."
            problems.add(key, message, "Add the new pool, and restart each VM on it.")
        elif pool and shares_driver and not pool.needs_operators(Layer.DRIVER):
            message = f"The driver on pool {pool.name!r} is not the operator's to hand over."
            problems.add("driver", message, "Set driver to per-pool.")
    if old and new and (old.name == new.name or old.node_selector == new.node_selector):
        message = "The two pools have the same name or select the same nodes."
        problems.add("new", message, "Give the new pool a name and nodes of its own.")
    if shares_driver and new and not (new.platform.uses_olm and new.system.has_driver_per_release):
        message = (
            f"The one driver keeps the old OS's image, which fails on pool {new.name!r}. "
            "Only for RHCOS on OpenShift does the operator make another."
        )
        problems.add("driver", message, "Set driver to per-pool.")
