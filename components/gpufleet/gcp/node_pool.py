"""A node pool of GPU machines, Spot by default, on an existing GKE cluster."""

import math
from dataclasses import replace
from functools import partial
from typing import Unpack

import pulumi
import pulumi_gcp as gcp

from gpufleet.arguments.pools import max_size_of
from gpufleet.arguments.validation import validated
from gpufleet.base.component import PoolComponent
from gpufleet.base.errors import refusal, refusals_name_the
from gpufleet.base.report import warn
from gpufleet.core.findings import Problems, Severity, invalid
from gpufleet.gcp import impact, login
from gpufleet.gcp.combinations import dranet_findings, findings_about
from gpufleet.gcp.inputs import pool_inputs, ssds_that_gke_fills_in
from gpufleet.gcp.network import RdmaNetwork
from gpufleet.gcp.settings import GcpSpotGpuPoolArgs, completed, describe
from gpufleet.updates.engine import resolved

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
        problems = Problems(f"GcpSpotGpuPool {name!r}")
        self._args = args = completed(validated(problems.subject, GcpSpotGpuPoolArgs, args))
        pool, accelerator = describe(name, args, problems)
        if problems.findings or accelerator is None:
            raise problems.refusal()
        super().__init__(_TOKEN, pool, opts, waive=args["waive"])

        self.cluster = {
            "cluster_name": args["cluster_name"],
            "location": args["location"],
            "project": args["project"],
        }
        gke, self.kubeconfig = login.look_up(args, self._guard, self.cluster_identity)
        self.kubernetes_version = gke.master_version
        gke = gke.apply(self._standard_cluster)
        self._report(findings_about(args, pool))
        deployed = partial(self._deployed, "gcp:container/nodePool:NodePool", "pool")
        self._watch(impact.watched(args, pool, accelerator), lambda: impact.recovered(deployed()))
        network = RdmaNetwork(self._guard, gke, deployed) if args["rdma"] else None
        if network:
            self._guard.late_checks += [partial(self._check_dranet, gke), network.check]
        self.node_pool = gcp.container.NodePool(
            f"{name}-pool",
            cluster=args["cluster_name"],
            location=args["location"],
            project=args["project"],
            initial_node_count=gke.apply(self._initial_nodes_per_zone),
            network_config=network.config() if network else None,
            **pool_inputs(args, pool, accelerator),
            opts=self._child(
                depends_on=self._guard.passed() if args["rdma"] else None,
                # A change to any of these would replace the pool.
                ignore_changes=["initialNodeCount", *ssds_that_gke_fills_in(args)],
            ),
        )
        self._watch_identity(self.node_pool, "pool")
        self.node_image = pulumi.Output.format("{} {}", args["image"], self.node_pool.version)
        self.node_pool_name = self.node_pool.name
        self._export("node_pool_name")

    def _standard_cluster(
        self, cluster: gcp.container.GetClusterResult
    ) -> gcp.container.GetClusterResult:
        if cluster.enable_autopilot:
            message = f"{cluster.name} is an Autopilot cluster, which cannot run the GPU Operator."
            fix = "Use a Standard cluster."
            raise refusal(f"GcpSpotGpuPool {self.pool.name!r}", "cluster_name", message, fix)
        return cluster

    def _initial_nodes_per_zone(self, cluster: gcp.container.GetClusterResult) -> int:
        """GKE's autoscaler does not grow a pool to its minimum, so it starts there."""
        args = self._args
        zones = args["zones"] or cluster.node_locations or []
        # A zonal cluster lists only its additional zones.
        own_zone = not args["zones"] and (cluster.location or "").count("-") == 2
        count = max(1, len(zones) + own_zone)
        per_zone = min(math.ceil(args["min_size"] / count), max_size_of(args) // count)
        if per_zone * count < args["min_size"]:
            message = (
                f"Pool {self.pool.name!r} starts with {per_zone * count} nodes, below min_size, as "
                f"each of its {count} zones gets the same number. Pending pods add the rest."
            )
            fix = f"Set zones to fewer, or raise max_size to {(per_zone + 1) * count}."
            found = invalid("min_size", message, fix, self.pool.name)
            warn(replace(found, severity=Severity.WARNING), self)
        return per_zone

    async def _check_dranet(self, gke: pulumi.Output[gcp.container.GetClusterResult]) -> None:
        datapath, version = await resolved([gke.datapath_provider, gke.master_version])
        self._report(dranet_findings(datapath, version))
