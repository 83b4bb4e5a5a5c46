"""Moves GPU work from RHEL 8 to RHCOS, on Red Hat OpenShift on IBM Cloud."""

from functools import partial
from typing import cast

import pulumi
from gpufleet import GpuOperatorRelease, GpuOsMigration, IbmGpuWorkerPool, Pool
from gpufleet.config import pools_of
from gpufleet.migration.settings import StageName

config = pulumi.Config()
context = config.require("context")

# The pool that you have. Change it to match yours, and delete it after `finish`.
rhel = Pool(
    "rhel",
    "openshift",
    os="rhel 8",
    gpu="L4",
    node_selector={"ibm-cloud.kubernetes.io/worker-pool-name": "gpu-rhel"},
)

# The migration creates this pool at `prepare`.
# Pods that move to it must tolerate nvidia.com/gpu:NoSchedule.
rhcos = partial(
    IbmGpuWorkerPool,
    "rhcos",
    cluster_name=config.require("cluster_name"),
    vpc_id=config.require("vpc_id"),
    zones={config.require("zone"): config.require("subnet_id")},
    flavor="gx3.16x80.l4",
    size_per_zone=2,
)

# Set the next stage in the config, and run `pulumi up`. The stages are start, prepare,
# handover, drain and finish.
migration = GpuOsMigration(
    "migration",
    stage=cast(StageName, config.require("stage")),
    old=rhel,
    new=rhcos,
    control_plane_version="4.18",
    context=context,
)

# The operator and its ClusterPolicy are there already, and stay as they are.
GpuOperatorRelease("gpu", pools=[migration], context=context, existing_policy=True)

# What a pod needs to run on each pool, and the labels that the pool's nodes must have.
outputs = {
    it.name: {
        "node_selector": it.node_selector,
        "tolerations": it.tolerations,
        "resource_name": it.resource_name,
        "node_labels": it.node_labels,
    }
    for it in pools_of([migration])
}
pulumi.export("pools", outputs)
pulumi.export("stage", migration.stage)
