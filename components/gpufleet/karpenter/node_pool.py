"""A Karpenter NodePool and EC2NodeClass for NVIDIA GPUs."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any, Unpack

import pulumi

from gpufleet.base.kubernetes_object import KubernetesObject
from gpufleet.base.target import ClusterTarget
from gpufleet.cluster.client import path_of
from gpufleet.core import kinds
from gpufleet.core.deployed.state import Deployed
from gpufleet.core.findings import Finding
from gpufleet.core.kube.labels import GPU_RESOURCE
from gpufleet.core.kube.objects import manifest
from gpufleet.core.kube.taints import Taint
from gpufleet.core.plan.impact import Effect, Watched, watched_lasting_taints
from gpufleet.core.pools.claims import DRA
from gpufleet.core.pools.parsing import several
from gpufleet.core.pools.supply import Supply
from gpufleet.core.rules.base import error_rule
from gpufleet.core.values import lookup
from gpufleet.eks import efa, login, prerequisites, repair, security_groups
from gpufleet.eks.addon import WatchedByAgent
from gpufleet.eks.boot import user_data_input
from gpufleet.engine.checks import Case, Edit, Results, resolved
from gpufleet.engine.errors import refusals_name_the
from gpufleet.engine.secrets import concealed
from gpufleet.karpenter.limits import equal_limit
from gpufleet.karpenter.overlays import Overlays
from gpufleet.karpenter.readiness import declare_and_wait
from gpufleet.karpenter.settings import (
    KarpenterGpuNodePoolArgs,
    ami_alias,
    capacity_types_of,
    describe,
    families_without_driver,
)
from gpufleet.karpenter.shares import most_gpus, slice_limit
from gpufleet.safeguards.objects import drifted_fields, is_as_applied, without_new_instructions

DRA_LIFTS_GPU_LIMIT = error_rule("dra-lifts-gpu-limit", on=[kinds.KARPENTER])(
    "Karpenter holds a pool to its `gpu_limit` by adding up the `nvidia.com/gpu` that its nodes "
    "offer. Under DRA they offer none, so nothing caps the pool or its cost.",
    "Set `allocation` to `dra` on the pool, and list instance types that have the same number of "
    "GPUs. gpufleet then limits the pool's CPUs or nodes to match. Or add a limit to the "
    "NodePool's `spec.limits` with a transform, and waive this rule.",
)

_TOKEN = "gpufleet:index:KarpenterGpuNodePool"
_NODE_POOL = "kubernetes:karpenter.sh/v1:NodePool"
_BOTTLEROCKET_OS_DISK_GIB = 4


@pulumi.type_token(_TOKEN)
class KarpenterGpuNodePool(WatchedByAgent):
    """GPU nodes on demand, on an EKS cluster that runs Karpenter. It removes only empty ones."""

    node_class: KubernetesObject
    """The EC2NodeClass."""
    node_pool: KubernetesObject
    """The NodePool."""

    _keeps_running_nodes = True

    @refusals_name_the("pool")
    def __init__(
        self,
        name: str,
        opts: pulumi.ResourceOptions | None = None,
        **args: Unpack[KarpenterGpuNodePoolArgs],
    ) -> None:
        self._args = args = self._validated(_TOKEN, name, KarpenterGpuNodePoolArgs, args)
        alias = ami_alias(args, self._problems)
        pool, architectures, efa_cards = describe(name, args, self._problems)
        self._problems.refuse_if_any()
        supply = Supply(capacity_types_of(args), most_gpus(pool, args["gpu_limit"]))
        super().__init__(_TOKEN, pool, opts, waive=args["waive"], supply=supply)

        self._is_in(cluster_name=args["cluster_name"])
        self._eks, self.kubeconfig = login.look_up(args, self._case)
        self._access = repair.Access(self._eks.name, self.kubeconfig)
        self.kubernetes_version = self._eks.version
        target = ClusterTarget(self._problems.subject, [self], args, opts)
        self._overlays = Overlays(self._gate, pool, args["gpu_limit"])
        provider = target.provider(name, self, built_on_siblings=["class"] if efa_cards else [])
        self._overlays.declare_if_offline()
        self._gate.report(efa.warnings_about(pool, args["gpu_limit"] // efa.TRAINING_GPUS))
        self._dra_limit = equal_limit(args["instance_types"], args["gpu_limit"])
        self._efa = efa.EfaNetwork(self, args, self._eks.vpc_id) if efa_cards else None
        spec = {**self._node_class(alias), **self._network(efa_cards)}
        item = manifest("karpenter.k8s.aws/v1", "EC2NodeClass", name, spec=spec)
        self.node_class = declare_and_wait(
            self, item, args["wait_minutes"], self._child(provider=provider)
        )
        if unfit := families_without_driver(pool):
            self._gate.add(partial(_keep_hand_edits, spec=self._node_pool(architectures, ())))
        spec = self._node_pool(architectures, unfit)
        item = manifest("karpenter.sh/v1", "NodePool", name, spec=spec)
        after_class = self._child(provider=provider, depends_on=[self.node_class])
        self.node_pool = KubernetesObject(f"{name}-pool", item, after_class)
        self.node_image = alias or args["ami_id"]
        # No other change reaches a running node, because the pool's budget for drift is zero.
        renamed = Watched("name", name, Effect.REPLACES_POOL, "its name changed")
        cause = "`cluster_name` changed"
        moved = Watched("cluster_name", args["cluster_name"], Effect.REPLACES_POOL, cause)
        taints = watched_lasting_taints(pool.taints, pool.upcoming_taints)
        cause = "`efa` is turned off, which removes its device plugin from the running nodes"
        plugin = Watched("efa", args["efa"], Effect.RESTARTS_OPERANDS, cause, operator.gt)
        self._watch([renamed, moved, taints, plugin], _recovered)
        self._gate.add(partial(efa.check_groups_are_kept, network=self._efa))
        self._gate.add(partial(repair.check_karpenter_pool, cluster=self._access))
        self._gate.add(
            partial(
                security_groups.check_selected, given=args["security_group_ids"], cluster=self._eks
            ),
            partial(prerequisites.check_auto_mode, cluster=self._eks, access=self._access),
            partial(prerequisites.check_pod_interface, args=args, access=self._access),
        )
        self._export()

    def _warnings_under_dra(self) -> Sequence[Finding]:
        name, rule = self.pool.name, DRA_LIFTS_GPU_LIMIT
        is_limited = self._dra_limit and self.pool.allocation == DRA
        if is_limited or self._case.waives(rule):
            return []
        message = f"Under DRA, gpu_limit would not limit the nodes of pool {name!r}."
        fix = "Set allocation to dra on the pool too." if self._dra_limit else None
        return [rule.finding("gpu_limit", message, fix, name)]

    def _node_class(self, alias: str | None) -> dict[str, Any]:
        args = self._args
        sizes = {"/dev/xvda": args["disk_size_gib"]}
        if self.pool.system.has_data_disk:
            sizes = {"/dev/xvda": _BOTTLEROCKET_OS_DISK_GIB, "/dev/xvdb": args["disk_size_gib"]}
        disk = _stated(volumeType="gp3", encrypted=True, kmsKeyID=args["kms_key_arn"])
        optional = _stated(
            amiFamily=None if alias else "AL2023",
            # Karpenter then writes the user data for either image, and counts the space.
            instanceStorePolicy="RAID0" if args["local_nvme"] else None,
            userData=user_data_input(self._problems.subject, args),
            capacityReservationSelectorTerms=_by_id(args["capacity_reservation_ids"]),
        )
        return {
            "amiSelectorTerms": [{"alias": alias} if alias else {"id": args["ami_id"]}],
            "role": args["node_role"],
            **optional,
            "blockDeviceMappings": [
                {"deviceName": device, "ebs": {**disk, "volumeSize": f"{size}Gi"}}
                for device, size in sizes.items()
            ],
            **({"tags": dict(args["tags"])} if args["tags"] else {}),
        }

    def _network(self, efa_cards: Sequence[int]) -> dict[str, Any]:
        args, interfaces = self._args, None
        groups = self._selector(args["security_group_ids"])
        placement = self._efa.placement_group if self._efa else args["placement_group"]
        if self._efa:
            both = pulumi.Output.all(groups, self._efa.security_group.id)
            groups = both.apply(lambda known: [*known[0], {"id": known[1]}])
            interfaces = [
                {"networkCardIndex": card, "deviceIndex": device, "interfaceType": kind}
                for card, device, kind in efa.interfaces(efa_cards)
            ]
        return _stated(
            subnetSelectorTerms=self._selector(args["subnet_ids"]),
            securityGroupSelectorTerms=groups,
            networkInterfaces=interfaces,
            placementGroupSelector=None if placement is None else {"name": placement},
        )

    def _selector(self, ids: Any) -> Any:
        if ids is None:
            return [{"tags": {efa.DISCOVERY_TAG: self._args["cluster_name"]}}]
        return _by_id(ids)

    def _node_pool(
        self, architectures: Sequence[str], excluded_families: Sequence[str]
    ) -> dict[str, Any]:
        args, types = self._args, self._args["instance_types"]
        zone = self._efa.zone if self._efa else args["zone"]
        requirements: dict[str, Sequence[Any]] = {
            # The alias picks the NVIDIA image for any type with a GPU, AMD's included.
            "karpenter.k8s.aws/instance-gpu-manufacturer": ["nvidia"],
            "kubernetes.io/arch": architectures,
            "karpenter.sh/capacity-type": capacity_types_of(args),
            "karpenter.k8s.aws/instance-family": [name for name in types if "." not in name],
            "node.kubernetes.io/instance-type": [name for name in types if "." in name],
            "topology.kubernetes.io/zone": [] if zone is None else [zone],
        }
        selectors = [
            *((key, "In", values) for key, values in requirements.items()),
            ("karpenter.k8s.aws/instance-family", "NotIn", excluded_families),
        ]
        node = {
            "nodeClassRef": {
                "group": "karpenter.k8s.aws",
                "kind": "EC2NodeClass",
                "name": self.pool.name,
            },
            "requirements": [
                {"key": key, "operator": relation, "values": list(values)}
                for key, relation, values in selectors
                if values
            ],
            "taints": [taint.for_kubernetes() for taint in self.pool.taints],
            "expireAfter": "Never",
        }
        return {
            "template": {"metadata": {"labels": self.pool.node_labels}, "spec": node},
            "limits": {
                GPU_RESOURCE: self._overlays.gpu_limit,
                **slice_limit(self.pool, args["gpu_limit"]),
                **(self._dra_limit if args["allocation"] == DRA else {}),
            },
            **_stated(weight=args["weight"]),
            "disruption": {
                "consolidationPolicy": "WhenEmpty",
                "consolidateAfter": args["consolidate_after"],
                # A new AMI or label marks nodes as drifted, which would evict their jobs too.
                "budgets": [{"nodes": "0", "reasons": ["Drifted"]}, {"nodes": "100%"}],
            },
        }


def _recovered(pool: Deployed) -> dict[str, Any]:
    taints = lookup(pool.child(_NODE_POOL, "pool"), "spec.template.spec.taints") or ()
    lasting = watched_lasting_taints(map(Taint.from_object, taints), ())
    return {"name": pool.name, "taints": lasting.value}


async def _keep_hand_edits(case: Case, spec: dict[str, Any]) -> Results:
    """Leaves the NodePool as it is, if excluding families with no driver would undo an edit.

    :param spec: The NodePool's spec without that exclusion.
    """
    old = case.deployed(_NODE_POOL, "pool")
    if old and case.cluster and await is_as_applied(spec, old):
        live = await case.cluster.get(path_of(old))
        if any(drifted_fields(await resolved(spec), lookup(live, "spec"))):
            yield Edit.inputs("pool", lambda it: {**it, "spec": concealed(spec)})
            yield Edit.inputs("pool", partial(without_new_instructions, old))


def _stated(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _by_id(ids: Any) -> Any:
    if ids is None:
        return None
    return pulumi.Output.from_input(ids).apply(
        lambda known: [{"id": id_} for id_ in several(known)]
    )
