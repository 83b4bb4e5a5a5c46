"""A VPC worker pool of GPU machines on an existing Red Hat OpenShift on IBM Cloud cluster."""

import hashlib
from collections.abc import Mapping
from typing import Any, Unpack

import pulumi

from gpufleet.base.component import PoolComponent
from gpufleet.core.catalog.systems import normalised_os, system_of
from gpufleet.core.pools.supply import capacity_type
from gpufleet.engine.errors import refusals_name_the
from gpufleet.ibm import impact
from gpufleet.ibm.resources import WorkerPool, Workers
from gpufleet.ibm.settings import PLATFORM, IbmGpuWorkerPoolArgs, describe

_TOKEN = "gpufleet:index:IbmGpuWorkerPool"


@pulumi.type_token(_TOKEN)
class IbmGpuWorkerPool(PoolComponent):
    """A worker pool tainted for GPU work. It waits for its workers, and keeps others' labels."""

    worker_pool_id: pulumi.Output[str]
    """The ID that IBM Cloud gave the worker pool."""
    worker_pool_name: pulumi.Output[str]
    """The name that `ibmcloud` uses: the adopted pool's, or the component's with a suffix."""

    _takes_temporary_labels = True

    @classmethod
    def _needs_shared_driver(cls, args: Mapping[str, Any]) -> bool:
        return system_of(normalised_os(str(args.get("os")))).id == PLATFORM.shared_driver_system

    @refusals_name_the("pool")
    def __init__(
        self,
        name: str,
        opts: pulumi.ResourceOptions | None = None,
        **args: Unpack[IbmGpuWorkerPoolArgs],
    ) -> None:
        args = self._validated(_TOKEN, name, IbmGpuWorkerPoolArgs, args)
        pool = describe(name, args, self._problems)
        self._problems.refuse_if_any()
        supply = capacity_type(is_spot=False)
        super().__init__(_TOKEN, pool, opts, waive=args["waive"], supply=supply)

        self._is_in(cluster_name=args["cluster_name"])
        self.node_image = args["os"]
        shared = {
            "cluster": args["cluster_name"],
            "resource_group": args["resource_group_id"],
            "api_key": args["api_key"] and pulumi.Output.secret(args["api_key"]),
            "endpoint": args["endpoint"],
            "iam_endpoint": args["iam_endpoint"],
            "minutes": args["wait_minutes"],
            "zones": dict(args["zones"]),
            "size": args["size_per_zone"],
        }
        made = WorkerPool(
            f"{name}-pool",
            {
                **shared,
                "new_name": _new_name(name, args),
                "adopt": args["adopt"],
                "vpc": args["vpc_id"],
                "flavor": args["flavor"],
                "os": args["os"],
                "labels": {**pool.node_labels, **args["temporary_labels"]},
                "taints": {taint.key: f"{taint.value}:{taint.effect}" for taint in pool.taints},
            },
            self._child(),
        )
        Workers(f"{name}-workers", {**shared, "pool": made.id}, self._child())
        self.worker_pool_id, self.worker_pool_name = made.id, made.name
        self._watch(impact.watched(args, pool), impact.recovered)
        self._export("worker_pool_id", "worker_pool_name", after=[made])


def _new_name(name: str, args: IbmGpuWorkerPoolArgs) -> str:
    """Returns the pool's name at IBM. A retry gets the same, and a replacement another."""
    parts = (pulumi.get_project(), pulumi.get_stack(), args["flavor"], args["os"])
    return f"{name}-{hashlib.sha256(repr(parts).encode()).hexdigest()[:6]}"
