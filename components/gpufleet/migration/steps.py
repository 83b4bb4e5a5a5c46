"""Brings the Nodes to the stage that the gate has passed. Each step can be run again.

Pulumi's state holds this module's path and the providers' class names: keep them.
"""

from pulumi import dynamic

from gpufleet.base.dynamic import ClusterResource, Props, RerunProvider, connected
from gpufleet.cluster.client import Writer
from gpufleet.core.kube import labels
from gpufleet.migration.drain import drain
from gpufleet.migration.gate import require_open
from gpufleet.migration.nodes import PoolNodes
from gpufleet.migration.requirements import Migration
from gpufleet.migration.stages import Stage, new_pools_labels


class _StepProvider(RerunProvider):
    inputs = ("passed", "kubeconfig", "context")

    def converge(self, cluster: Writer, migration: Migration, stage: Stage, passed: Props) -> None:
        raise NotImplementedError

    def create(self, props: Props) -> dynamic.CreateResult:
        self._go_to(Stage(props["passed"]["stage"]), props)
        return dynamic.CreateResult("step", props)

    def update(self, _id: str, olds: Props, news: Props) -> dynamic.UpdateResult:
        before, after = olds["passed"], news["passed"]
        if before["shares_driver"] and not after["shares_driver"]:
            self._go_to(Stage.START, {**news, "passed": before})
        # A new kubeconfig is only recorded, for the day of the deletion.
        if before != after:
            self._go_to(Stage(after["stage"]), news)
        return dynamic.UpdateResult(news)

    def delete(self, _id: str, props: Props) -> None:
        """Puts the nodes back as they were, if the migration is removed before it has finished."""
        if props["passed"]["stage"] != Stage.FINISH:
            self._go_to(Stage.START, props)

    def _go_to(self, stage: Stage, props: Props) -> None:
        migration = Migration.of(props["passed"], props["limits"])
        with connected(props) as cluster:
            self.converge(cluster, migration, stage, props["passed"])


class DriverStepProvider(_StepProvider):
    """Takes the old pool off the shared driver, before the new pool asks for that driver."""

    def converge(self, cluster: Writer, migration: Migration, stage: Stage, passed: Props) -> None:
        old = PoolNodes(cluster, migration.old)
        if migration.shares_driver and stage.has_reached(Stage.HANDOVER):
            old.release_driver()
        else:
            old.restore_driver()


class WorkStepProvider(_StepProvider):
    """Lets the operands onto the new pool and drains the old one, once the new pool exists."""

    def converge(self, cluster: Writer, migration: Migration, stage: Stage, passed: Props) -> None:
        if migration.new and stage is Stage.START:
            PoolNodes(cluster, migration.new).restore_operands()
        elif migration.new and migration.shares_driver:
            wanted = new_pools_labels(stage).get(labels.ALL_OPERANDS)
            PoolNodes(cluster, migration.new).set_operands(wanted)
        stale = passed["stale_drivers"] if stage is Stage.HANDOVER else []
        for daemonset in stale:
            path = "/apis/apps/v1/namespaces/{namespace}/daemonsets/{name}".format(**daemonset)
            if (found := cluster.get(path)) and found["metadata"]["uid"] == daemonset["uid"]:
                cluster.delete(path, daemonset["uid"])
        if stage is Stage.DRAIN:
            # On a second try, the gate passed some time ago.
            require_open(cluster, migration, Stage.HANDOVER, stage)
            drain(cluster, migration)
        elif stage is not Stage.FINISH:
            PoolNodes(cluster, migration.old).uncordon()


class DriverStep(ClusterResource, module="gpufleet", name="MigrationDriverStep"):
    _provider_class = DriverStepProvider


class WorkStep(ClusterResource, module="gpufleet", name="MigrationWorkStep"):
    _provider_class = WorkStepProvider
