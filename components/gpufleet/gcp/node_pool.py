"""A node pool of GPU machines, Spot by default, on an existing GKE cluster."""

import math
from functools import partial
from typing import Any, Unpack

import pulumi
import pulumi_gcp as gcp

from gpufleet.arguments.pools import max_size_of
from gpufleet.base.component import PoolComponent
from gpufleet.core.findings import invalid
from gpufleet.core.pools.supply import Supply, capacity_type
from gpufleet.core.values import lookup
from gpufleet.engine.checks import Case, Results, Stage
from gpufleet.engine.errors import refusal, refusals_name_the
from gpufleet.gcp import impact, login
from gpufleet.gcp.combinations import dranet_findings, findings_about, label_findings
from gpufleet.gcp.description import describe
from gpufleet.gcp.inputs import pool_inputs, ssds_that_gke_fills_in
from gpufleet.gcp.network import RdmaNetwork
from gpufleet.gcp.settings import GcpSpotGpuPoolArgs, completed
from gpufleet.safeguards.api_server import check_api_server

_TOKEN = "gpufleet:index:GcpSpotGpuPool"


@pulumi.type_token(_TOKEN)
class GcpSpotGpuPool(PoolComponent):
    """An autoscaled GKE node pool of Spot, on-demand, reserved or flex-start GPU machines."""

    node_pool: gcp.container.NodePool
    """The GKE node pool."""
    node_pool_name: pulumi.Output[str]
    """The name that GKE knows the node pool by."""

    @refusals_name_the("pool")
    def __init__(
        self,
        name: str,
        opts: pulumi.ResourceOptions | None = None,
        **args: Unpack[GcpSpotGpuPoolArgs],
    ) -> None:
        self._args = args = completed(self._validated(_TOKEN, name, GcpSpotGpuPoolArgs, args))
        pool, accelerator = describe(name, args, self._problems)
        if self._problems.findings or accelerator is None:
            raise self._problems.refusal()
        supply = capacity_type(is_spot=args["spot"], reservation=args["reservation"])
        supply = Supply(["flex-start"]) if args["flex_start"] else supply
        super().__init__(_TOKEN, pool, opts, waive=args["waive"], supply=supply)

        self._is_in(**{key: args.get(key) for key in ("cluster_name", "location", "project")})
        gke, self.kubeconfig = login.look_up(args, self._case, self.cluster_identity)
        self.kubernetes_version = gke.master_version
        self._gate.add(
            partial(check_api_server, obstacles=gke.apply(login.obstacles)), _check_labels
        )
        gke = gke.apply(self._standard_cluster)
        self._gate.report(findings_about(args, pool))
        self._watch(impact.watched(args, pool, accelerator), impact.recovered)
        network = RdmaNetwork(self._gate, gke) if args["rdma"] else None
        self._gate.add(partial(self._check_cluster, gke=gke), stage=Stage.DURING)
        self.node_pool = gcp.container.NodePool(
            f"{name}-pool",
            cluster=args["cluster_name"],
            location=args["location"],
            project=args["project"],
            initial_node_count=gke.apply(lambda it: self._initial_nodes(it)[0]),
            network_config=network.config if network else None,
            **pool_inputs(args, pool, accelerator),
            opts=self._child(
                depends_on=self._gate.passed() if args["rdma"] else None,
                # A change to any of these would replace the pool.
                ignore_changes=["initialNodeCount", *ssds_that_gke_fills_in(args)],
            ),
        )
        self.node_image = pulumi.Output.format("{} {}", args["image"], self.node_pool.version)
        self.node_pool_name = self.node_pool.name
        self._export("node_pool_name")

    def _standard_cluster(
        self, cluster: gcp.container.GetClusterResult
    ) -> gcp.container.GetClusterResult:
        if cluster.enable_autopilot:
            message = f"{cluster.name} is an Autopilot cluster, which cannot run the GPU Operator."
            fix = "Use a Standard cluster."
            raise refusal(self._problems.subject, "cluster_name", message, fix)
        return cluster

    def _initial_nodes(self, cluster: gcp.container.GetClusterResult) -> tuple[int, int]:
        """Returns the nodes to start in each zone, and the number of zones.

        GKE's autoscaler does not grow a pool to its minimum, so the pool starts there.
        """
        args = self._args
        zones = args["zones"] or cluster.node_locations or []
        # A zonal cluster lists only its additional zones.
        own_zone = not args["zones"] and (cluster.location or "").count("-") == 2
        count = max(1, len(zones) + own_zone)
        return min(math.ceil(args["min_size"] / count), max_size_of(args) // count), count

    async def _check_cluster(self, case: Case, gke: pulumi.Output[Any]) -> Results:
        if not (cluster := await gke.future()):
            return
        per_zone, count = self._initial_nodes(cluster)
        if per_zone * count < self._args["min_size"]:
            message = (
                f"Pool {self.pool.name!r} starts with {per_zone * count} nodes, below min_size, as "
                f"each of its {count} zones gets the same number. Pending pods add the rest."
            )
            fix = f"Set zones to fewer, or raise max_size to {(per_zone + 1) * count}."
            yield invalid("min_size", message, fix).lowered()
        if self._args["rdma"]:
            yield dranet_findings(cluster.datapath_provider, cluster.master_version)


async def _check_labels(case: Case) -> Results:
    accepted = lookup(case.deployed(impact.NODE_POOL, "pool"), "nodeConfig.labels") or {}
    yield label_findings(key for key in case.pools[0].labels if key not in accepted)
