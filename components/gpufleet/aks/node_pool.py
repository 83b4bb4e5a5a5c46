"""A node pool of GPU machines on an existing AKS cluster."""

from functools import partial
from typing import Any, Unpack

import pulumi
import pulumi_azure as azure

from gpufleet.aks import identity, login
from gpufleet.aks.deployed import fit_to_cluster
from gpufleet.aks.settings import (
    SPOT_TAINT,
    AksGpuNodePoolArgs,
    describe,
    image_findings,
    label_findings,
)
from gpufleet.arguments.pools import max_size_of
from gpufleet.base.component import PoolComponent
from gpufleet.core.kube.labels import GPU_RESOURCE
from gpufleet.core.pools.supply import capacity_type
from gpufleet.engine.checks import Case, Results, Stage, resolved
from gpufleet.engine.errors import refusals_name_the
from gpufleet.engine.transform_options import keep_creating_first
from gpufleet.safeguards.api_server import check_api_server
from gpufleet.safeguards.pools import SettingsCheck

_TOKEN = "gpufleet:index:AksGpuNodePool"
_RESOURCE_TAG = "k8s.io_cluster-autoscaler_node-template_resources_"


@pulumi.type_token(_TOKEN)
class AksGpuNodePool(PoolComponent):
    """An autoscaled AKS node pool, tainted for GPU work and able to scale to zero."""

    node_pool: azure.containerservice.KubernetesClusterNodePool
    """The AKS node pool."""
    node_pool_name: pulumi.Output[str]
    """The name that AKS knows the node pool by."""

    @refusals_name_the("pool")
    def __init__(
        self,
        name: str,
        opts: pulumi.ResourceOptions | None = None,
        **args: Unpack[AksGpuNodePoolArgs],
    ) -> None:
        self._args = args = self._validated(_TOKEN, name, AksGpuNodePoolArgs, args)
        pool = describe(name, args, self._problems)
        self._problems.refuse_if_any()
        supply = capacity_type(
            is_spot=args["spot"], reservation=args["capacity_reservation_group_id"]
        )
        super().__init__(_TOKEN, pool, opts, waive=args["waive"], supply=supply)

        self._is_in(cluster_name=args["cluster_name"], resource_group=args["resource_group"])
        aks, self.kubeconfig = login.look_up(
            self._problems.subject, args, self._case, self.cluster_identity
        )
        self.kubernetes_version = aks.kubernetes_version
        fixed = identity.fixed_inputs(args, pool)
        known = pulumi.Output.all(self._named_after(), pulumi.Output.all(**fixed))
        azure_name = known.apply(lambda it: self._azure_name(*it))
        self._gate.add(
            partial(self._check_settings, azure_name=azure_name),
            partial(check_api_server, obstacles=aks.apply(partial(login.obstacles, args))),
            partial(fit_to_cluster, aks=aks, name=azure_name, fixed=fixed),
        )
        self._gate.add(self._check_image, stage=Stage.DURING)
        keep_creating_first()
        spot_label = {SPOT_TAINT.key: SPOT_TAINT.value} if args["spot"] else {}
        unstated = [it for key, it in identity.SUBNETS.items() if fixed[key] is None]
        self.node_pool = azure.containerservice.KubernetesClusterNodePool(
            f"{name}-pool",
            name=azure_name,
            # The look-up is a secret as a whole, because it holds credentials.
            kubernetes_cluster_id=pulumi.Output.unsecret(aks.id),
            **fixed,
            eviction_policy="Delete" if args["spot"] else None,
            spot_max_price=-1 if args["spot"] else None,
            auto_scaling_enabled=True,
            min_count=args["min_size"],
            max_count=max_size_of(args),
            node_count=args["min_size"],
            # AKS adds a Spot pool's label and taint, and the provider would try to remove them.
            node_labels={**pool.node_labels, **spot_label},
            node_taints=[f"{it.key}={it.value}:{it.effect}" for it in pool.taints],
            upgrade_settings=self._upgrade_settings(),
            tags={**self._autoscaler_tags(), **args["tags"]} or None,
            opts=self._child(
                # A pool keeps the subnets that it was given. Stating another gives it a new name.
                ignore_changes=["nodeCount", *unstated],
                transforms=[self._gate.apply_edits],
                # The provider deletes first whenever a name is given, even a new one.
                delete_before_replace=False,
            ),
        )
        self.node_image = self.node_pool.name
        self.node_pool_name = self.node_pool.name
        self._export("node_pool_name")

    async def _named_after(self) -> str:
        case = await self._case.ready()
        return identity.named_after(case.name, case.old, case.state)

    def _azure_name(self, named_after: str, fixed: dict[str, Any]) -> str:
        old = self._case.deployed(identity.NODE_POOL, "pool")
        kept = identity.kept_name(named_after, fixed, old)
        return kept or identity.azure_name(named_after, fixed)

    async def _check_settings(self, case: Case, azure_name: pulumi.Output[str]) -> Results:
        old = case.deployed(identity.NODE_POOL, "pool")
        keeps_name = old.get("name") == await resolved(azure_name)
        watched = identity.watched(self._args, self.pool, keeps_name=keeps_name)
        yield SettingsCheck(self.pool, [*watched], lambda _: {})(case)
        yield {identity.NAMED_AFTER: await self._named_after()}
        accepted = old.get("nodeLabels") or {}
        yield label_findings(key for key in self.pool.labels if key not in accepted)

    def _upgrade_settings(self) -> Any:
        """Returns how an upgrade replaces nodes."""
        # AKS's own defaults are stated too, since the provider would see those as a change.
        args = self._args
        is_reserved = args["capacity_reservation_group_id"] is not None
        if args["spot"]:
            return None
        if args["max_unavailable"] or (is_reserved and not args["max_surge"]):
            return {"max_unavailable": str(args["max_unavailable"] or 1)}
        return {"max_surge": str(args["max_surge"] or "10%")}

    def _autoscaler_tags(self) -> dict[str, str]:
        """Returns tags with a node's GPU shares. At zero nodes the autoscaler counts whole GPUs."""
        pool = self.pool
        offered = {GPU_RESOURCE: 0, pool.resource_name: pool.count_per_node}
        if not (pool.sharing and pool.count_per_node):
            return {}
        return {_RESOURCE_TAG + name.replace("/", "_"): str(n) for name, n in offered.items()}

    async def _check_image(self, case: Case) -> Results:
        yield image_findings(self._args, await resolved(self.kubernetes_version))
