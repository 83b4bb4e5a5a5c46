"""Moves GPU work from one pool to another, a stage for each `pulumi up`."""

import asyncio
import shlex
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from typing import Any, Unpack, cast

import pulumi

from gpufleet.arguments.pools import Pool
from gpufleet.base.component import Component, PoolComponent, PoolGroup, pools_of
from gpufleet.base.target import ClusterTarget
from gpufleet.core import kinds
from gpufleet.core.catalog.platforms import Layer
from gpufleet.core.kube.labels import IBM_POOL, as_selector
from gpufleet.core.plan.impact import Effect, Impact
from gpufleet.core.rules.base import warning_rule
from gpufleet.engine.checks import Case, Results
from gpufleet.engine.errors import without_traceback
from gpufleet.migration.gate import Gate
from gpufleet.migration.requirements import Side
from gpufleet.migration.settings import GpuOsMigrationArgs, Member, Source, check_pools
from gpufleet.migration.stages import Stage, new_pools_labels, old_pools_labels
from gpufleet.migration.steps import DriverStep, WorkStep

OLD_WORKERS_LOSE_DRIVER = warning_rule("old-workers-lose-driver", on=[kinds.MIGRATION], pools=True)(
    "The operator deletes the RHEL driver's DaemonSet as soon as a RHCOS GPU node joins, which is "
    "at the stage `prepare`. The loaded driver keeps working, but nothing would install it again.",
    "Do not reboot, reload or add an old worker until the migration has finished.",
)

_TOKEN = "gpufleet:index:GpuOsMigration"
_GATE = "pulumi-python:dynamic/gpufleet:MigrationGate"


class _Dependency:
    """Makes a pool depend on `resources`, which are set once they have been declared."""

    def __init__(self) -> None:
        self.resources: asyncio.Future[list[pulumi.Resource]] = asyncio.Future()
        # A pool's look-up waits for its `depends_on`, and the gate waits for that look-up.
        self.opts = pulumi.ResourceOptions(transformations=[self._add_to_pool])

    def _add_to_pool(
        self, args: pulumi.ResourceTransformationArgs
    ) -> pulumi.ResourceTransformationResult | None:
        if not isinstance(args.resource, PoolComponent):
            return None
        later = pulumi.ResourceOptions(depends_on=pulumi.Output.from_input(self.resources))
        opts = pulumi.ResourceOptions.merge(args.opts, later)
        return pulumi.ResourceTransformationResult(args.props, opts)


@pulumi.type_token(_TOKEN)
class GpuOsMigration(Component, PoolGroup):
    """Takes the place of its two pools in a release's `pools`. Each stage has a gate that reads the
    live cluster."""

    stage: str
    """The stage that was asked for."""
    old: Member | None
    """The old pool. If it was given as a `partial`, it is None at `finish`."""
    new: Member | None
    """The new pool. If it was given as a `partial`, it is None at `start`."""

    @without_traceback()
    def __init__(
        self,
        name: str,
        opts: pulumi.ResourceOptions | None = None,
        **args: Unpack[GpuOsMigrationArgs],
    ) -> None:
        self._args = args = self._validated(_TOKEN, name, GpuOsMigrationArgs, args)
        self._stage = Stage(args["stage"])
        self.stage = self._stage.value
        super().__init__(_TOKEN, name, opts, waive=args["waive"])
        self._opts = opts
        # The pools wait for the gate, which must be told about the pools.
        self._after_gate, self._after_driver = _Dependency(), _Dependency()
        try:
            with without_traceback():
                gate, driver_step = self._declare()
        except Exception as error:
            # The error is passed on, so that the pools stop waiting.
            self._after_gate.resources.set_exception(error)
            self._after_driver.resources.set_exception(error)
            raise
        self._after_gate.resources.set_result([gate])
        self._after_driver.resources.set_result([driver_step])
        self._export("stage", after=[gate])

    def _declare(self) -> tuple[Gate, DriverStep]:
        args, stage = self._args, self._stage
        shares_driver = self._shares_driver()
        self.old = self.new = None
        if stage is not Stage.FINISH or not isinstance(args["old"], partial):
            labels = old_pools_labels(stage) if shares_driver else {}
            self.old = self._built(args["old"], labels, self._after_gate)
        if stage is not Stage.START or not isinstance(args["new"], partial):
            labels = new_pools_labels(stage) if shares_driver else {}
            self.new = self._built(args["new"], labels, self._after_driver)
        members = [member for member in (self.old, self.new) if member]
        old, new = (_pool_of(member) for member in (self.old, self.new))
        check_pools(old, new, shares_driver, self._problems)
        self._problems.refuse_if_any()
        cluster = ClusterTarget(self._problems.subject, members, args, self._opts)
        cluster.require_readable("The gates read the live cluster")

        components = [member for member in members if isinstance(member, PoolComponent)]
        limits = {
            "cluster_name": next((c.cluster.get("cluster_name") for c in components), None),
            "control_plane_version": args["control_plane_version"],
            "min_gpus": args["min_gpus"],
            "force": args["force"],
            "drain_minutes": args["drain_minutes"],
            "waive": sorted(args["waive"]),
        }
        request: dict[str, Any] = {
            "stage": self.stage,
            "old": _described(old),
            "new": _described(new),
            "shares_driver": shares_driver,
        }
        request |= {"limits": limits, "passed": None}
        gate = Gate(f"{self._name}-gate", cluster, request, self._child())
        work = {"passed": gate.passed, "limits": limits}
        before = [self.old] if isinstance(self.old, PoolComponent) else []
        opts = self._child(depends_on=before)
        driver_step = DriverStep(f"{self._name}-driver", cluster, work, opts)
        after = self._child(depends_on=[driver_step, *components])
        self.gates, self.steps = [gate], [WorkStep(f"{self._name}-work", cluster, work, after)]
        self._offer_pools(shares_driver)
        if old and shares_driver and stage in (Stage.PREPARE, Stage.HANDOVER):
            message = (
                f"Once a RHCOS GPU node joins, pool {old.name!r} has no driver pod. A worker that "
                "reboots loses its GPUs."
            )
            self._gate.report([OLD_WORKERS_LOSE_DRIVER.finding("stage", message, pool=old.name)])
        if old and stage is Stage.DRAIN:
            self._case.pools = [old]
            self._gate.add(partial(self._announce_drain, old=old))
        elif old and stage is Stage.FINISH:
            self.drained = [old.name]
        return gate, driver_step

    def _reporters(self) -> list[str]:
        return [kinds.MIGRATION, kinds.MIGRATION_GATE]

    async def _announce_drain(self, case: Case, old: Pool) -> Results:
        # From an earlier stage, the gate refuses to skip ahead.
        if case.deployed(_GATE, "gate").get("stage") == Stage.HANDOVER:
            yield Impact(old.name, Effect.EVICTS_GPU_PODS, "the migration drains it")

    def _shares_driver(self) -> bool:
        if self._args["driver"]:
            return self._args["driver"] == "shared"
        old = self._args["old"]
        if isinstance(old, partial):
            # A component must know its labels as it is built, so its class is asked.
            return cast(type[PoolComponent], old.func)._needs_shared_driver(old.keywords)
        (pool,) = pools_of([old])
        return pool.needs_shared_driver and pool.needs_operators(Layer.DRIVER)

    def _built(self, source: Source, labels: Mapping[str, str], after: _Dependency) -> Member:
        """Builds a pool that is given as a `partial`. It is not our child, so it keeps its URN."""
        if not isinstance(source, partial):
            return source
        own = source.keywords.get("opts")
        more: dict[str, Any] = {"opts": pulumi.ResourceOptions.merge(own, after.opts)}
        if labels and getattr(source.func, "_takes_temporary_labels", False):
            more["temporary_labels"] = labels
        built: Member = source(**more)
        return built

    def _offer_pools(self, shares_driver: bool) -> None:
        stage, old, new = self._stage, _pool_of(self.old), _pool_of(self.new)
        served = {
            Stage.START: [self.old, self.new if isinstance(self.new, PoolComponent) else None],
            Stage.FINISH: [self.new],
        }.get(stage, [self.old, self.new])
        self.pools = [member for member in served if member]
        self.retired = [
            member for member in (self.old, self.new) if member and member not in served
        ]
        self.waives = ["mixed-os-under-one-driver"] if shares_driver else []
        is_held_back = shares_driver and not stage.has_reached(Stage.HANDOVER)
        inactive = new if is_held_back else old if stage is Stage.DRAIN else None
        self.inactive_pools = [inactive.name] if inactive else []
        self._case.run.inactive_pools += [inactive] if inactive else []
        # An autoscaler must prefer the new pool before the drain begins.
        avoided = new if is_held_back or stage is Stage.START else old
        self._case.run.avoided_pools += [avoided] if avoided else []
        if shares_driver and stage is Stage.PREPARE and not isinstance(self._args["new"], partial):
            held = as_selector(new_pools_labels(stage))
            self._note(f"Nodes that join the new pool before handover must register with {held}.")
        if old and stage is Stage.FINISH:
            cluster = self.new._case.cluster_name if isinstance(self.new, PoolComponent) else None
            self._note(f"gpufleet did not build pool {old.name!r}. {_how_to_delete(old, cluster)}")


def _pool_of(member: Member | None) -> Pool | None:
    return pools_of([member])[0] if member else None


def _described(pool: Pool | None) -> dict[str, Any] | None:
    if pool is None:
        return None
    needs_driver = pool.needs_operators(Layer.DRIVER)
    family = pool.platform.family
    return asdict(Side(pool.name, pool.node_selector, pool.resource_name, needs_driver, family))


def _how_to_delete(pool: Pool, cluster: str | None) -> str:
    if name := pool.node_selector.get(IBM_POOL):
        which = shlex.join(["--cluster", cluster or "CLUSTER", "--worker-pool", name])
        return f"Delete it: ibmcloud oc worker-pool rm {which}"
    return "Once this update succeeds it is empty: delete it wherever it was made."
