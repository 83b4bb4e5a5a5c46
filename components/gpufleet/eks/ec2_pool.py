"""The base class of a node group and of a Karpenter pool."""

from collections.abc import Sequence

from gpufleet.base.component import PoolComponent
from gpufleet.eks import login
from gpufleet.eks.addon import AgentAddon
from gpufleet.eks.repair import Access, Repair
from gpufleet.updates.guard import Guard


class Ec2Pool(PoolComponent):
    def _look_up(self, args: login.EksClusterArgs) -> None:
        self.cluster = {"cluster_name": args["cluster_name"]}
        self._eks, self.kubeconfig = login.look_up(args, self._guard)
        self.kubernetes_version = self._eks.version
        self._access = Access(self._eks.name, self.kubeconfig)

    def _repair(self) -> Repair:
        """As far as the pool's own settings decide it."""
        return Repair()

    def _declare_agent(
        self, release: Guard, pools: Sequence[PoolComponent], is_wanted: bool | None
    ) -> None:
        def repairs() -> list[Repair]:
            return [pool._repair() for pool in pools if isinstance(pool, Ec2Pool)]

        AgentAddon(release, self._access, self.get_provider(login.NODE_GROUP), repairs, is_wanted)
