alias-missing:
  deployed: &release |
    GpuOperatorRelease("gpu", pools=[Pool("gpus", "kubeadm")], context="prod")
  bad:
    python: |
      GpuOperatorRelease("operator", pools=[Pool("gpus", "kubeadm")], context="prod")
  good:
    python: |
      opts = pulumi.ResourceOptions(aliases=[pulumi.Alias(name="gpu")])
      GpuOperatorRelease("operator", opts, pools=[Pool("gpus", "kubeadm")], context="prod")

provider-changed:
  deployed: *release
  bad:
    python: |
      opts = pulumi.ResourceOptions(provider=pulumi_kubernetes.Provider("mine", context="prod"))
      GpuOperatorRelease("gpu", opts, pools=[Pool("gpus", "kubeadm")])
  good:
    python: |
      GpuOperatorRelease("gpu", pools=[Pool("gpus", "kubeadm")], kubeconfig="~/.kube/prod")

cluster-replaced:
  deployed: |
    place = {"provider": "aws-1", "region": "eu-central-1", "image": "ami-07eef52105e8a2059"}
    settings = dict(
        context="management", claudie_version="v0.16.0", kubernetes_version="v1.34.0",
        providers={"aws-1": {"type": "aws", "secret": {"name": "aws", "namespace": "secrets"}}},
        control_pools={"control": {**place, "server_type": "t3.medium", "count": 1}},
        pools={"gpus": {**place, "server_type": "g4dn.xlarge", "count": 1}},
    )
    ClaudieGpuCluster("gpu-cluster", **settings)
  bad:
    python: |
      ClaudieGpuCluster("gpu-cluster", namespace="clusters", **settings)
  good:
    python: |
      ClaudieGpuCluster("gpu-cluster", wait_minutes=90, **settings)

taint-before-toleration:
  deployed: |
    settings = {"cluster_name": "prod", "instance_types": ["g6.xlarge"]}
    GpuOperatorRelease("gpu", pools=[EksGpuNodePool("train", **settings)])
  bad:
    python: |
      pool = EksGpuNodePool("train", taints=["team=ml:NoExecute"], **settings)
      GpuOperatorRelease("gpu", pools=[pool])
  good:
    python: |
      pool = EksGpuNodePool("train", upcoming_taints=["team=ml:NoExecute"], **settings)
      GpuOperatorRelease("gpu", pools=[pool])

workloads-protected:
  deployed: |
    settings = {"cluster_name": "prod", "instance_types": ["g6.xlarge"], "protect_workloads": True}
    EksGpuNodePool("train", **settings)
  bad:
    python: |
      EksGpuNodePool("train", disk_size_gib=300, **settings)
  good:
    python: |
      EksGpuNodePool("train", labels={"team": "ml"}, **settings)

pool-left-out:
  bad:
    python: |
      a, b = (EksGpuNodePool(name, cluster_name="prod", instance_types=["g6.xlarge"]) for name in "ab")
      DevicePluginRelease("gpu", pools=[a])
  good:
    python: |
      a, b = (EksGpuNodePool(name, cluster_name="prod", instance_types=["g6.xlarge"]) for name in "ab")
      DevicePluginRelease("gpu", pools=[a, b])

other-cluster:
  bad:
    story: A release was deployed with `context="staging"`, and now has `context="prod"`.
  good:
    story: The context is renamed, and still leads to the same cluster.

already-exists:
  bad:
    story: A second stack declares a GpuOperatorRelease for a cluster that has one.
  good:
    story: The second team's pools are added to the `pools` of the first stack's release.

owned-twice:
  bad:
    story: >-
      A release was renamed without an alias, and the update failed after the new name had taken
      over the namespace. The rename is then undone.
  good:
    story: The namespace is first removed from the state under the new name.

object-in-use:
  deployed: |
    login = {"username": "me", "password": "secret"}
    pools = [Pool("gpus", "kubeadm")]
    GpuOperatorRelease("gpu", pools=pools, context="prod", registry="mirror.test", registry_login=login)
  bad:
    python: |
      mirror = {"registry": "mirror.test", "image_pull_secrets": ["gpufleet-registry"]}
      GpuOperatorRelease("gpu", pools=[Pool("gpus", "kubeadm")], context="prod", **mirror)
  good:
    python: |
      mirror = {"registry": "mirror.test", "image_pull_secrets": ["my-copy"]}
      GpuOperatorRelease("gpu", pools=[Pool("gpus", "kubeadm")], context="prod", **mirror)

object-replaced:
  deployed: |
    keep = pulumi.ResourceOptions(retain_on_delete=True)
    GpuOperatorRelease("gpu", keep, pools=[Pool("gpus", "kubeadm")], context="prod")
  bad:
    python: |
      GpuOperatorRelease("gpu", pools=[Pool("gpus", "kubeadm")], context="prod", namespace="gpu")
  good:
    python: |
      GpuOperatorRelease("gpu", pools=[Pool("gpus", "kubeadm")], context="prod")

release-interrupted:
  bad:
    story: >-
      `pulumi up` is killed during the Helm upgrade, and run again after `pulumi cancel`.
  good:
    story: The Secret of the unfinished revision is deleted before the second run.

role-deleted:
  bad:
    story: A deployed pool is given the ARN that its own `node_role_arn` output had.
  good:
    story: It is given the ARN of a role that something else manages, which replaces the pool.

namespace-not-ours:
  bad:
    story: A new release with a provider of yours has `namespace="monitoring"`, which exists.
  good:
    story: It has `existing_namespace=True` as well.

edited-by-hand:
  bad:
    story: Someone changes the `version` of the NVIDIADriver `gpufleet-train` with kubectl.
  good:
    story: The same version is then set in the pool's `driver_version`.

state-unreadable:
  bad:
    story: The backend that holds the state answers every read with an error during `pulumi up`.
  good:
    story: The same update runs once the backend has recovered.

update-unchecked:
  bad:
    story: The kubeconfig's login has expired when `pulumi preview` runs.
  good:
    story: The preview runs after a new login.

chart-line-skipped:
  deployed: &oldest |
    settings = {"pools": [Pool("gpus", "kubeadm")], "context": "prod"}
    GpuOperatorRelease("gpu", chart_version="v25.10.1", **settings)
  bad:
    python: |
      GpuOperatorRelease("gpu", chart_version="v26.7.0", **settings)
  good:
    python: &next_line |
      GpuOperatorRelease("gpu", chart_version="v26.3.3", **settings)

chart-downgraded:
  deployed: |
    settings = {"pools": [Pool("gpus", "kubeadm")], "context": "prod"}
    GpuOperatorRelease("gpu", **settings)
  bad:
    python: *next_line
  good:
    python: |
      GpuOperatorRelease("gpu", chart_version="v26.7.1", **settings)

crds-not-upgraded:
  deployed: *oldest
  bad:
    python: |
      values = {"operator": {"upgradeCRD": False}}
      GpuOperatorRelease("gpu", chart_version="v26.3.3", values=values, **settings)
  good:
    python: *next_line

runtime-class-deleted:
  deployed: |
    settings = {"pools": [Pool("gpus", "k3s")], "context": "prod"}
    GpuOperatorRelease("gpu", chart_version="v25.10.1", **settings)
  bad:
    python: |
      values = {"cdi": {"nriPluginEnabled": True}}
      GpuOperatorRelease("gpu", chart_version="v26.3.3", values=values, **settings)
  good:
    python: *next_line

drivers-move-at-once:
  deployed: |
    settings = {"pools": [Pool("gpus", "kubeadm")], "context": "prod"}
    shared = {"driver": {"nvidiaDriverCRD": {"enabled": False}}}
    GpuOperatorRelease("gpu", chart_version="v26.3.3", values=shared, **settings)
  bad:
    python: *next_line
  good:
    python: |
      GpuOperatorRelease("gpu", chart_version="v26.7.0", values=shared, **settings)

driver-change-deferred:
  deployed: |
    paused = {"driver": {"upgradePolicy": {"autoUpgrade": False}}}
    GpuOperatorRelease("gpu", pools=[Pool("gpus", "kubeadm")], context="prod", values=paused)
  bad:
    python: |
      pool = Pool("gpus", "kubeadm", driver_version="580.173.02")
      GpuOperatorRelease("gpu", pools=[pool], context="prod", values=paused)
  good:
    python: |
      pool = Pool("gpus", "kubeadm", driver_version="580.173.02")
      GpuOperatorRelease("gpu", pools=[pool], context="prod")

adoption-differs:
  bad:
    story: The release runs one shared driver, and the program would give each pool its own.
  good:
    story: The program has the values that `gpufleet import` prints.

nothing-to-adopt:
  bad:
    story: A stack with `adopt` is pointed at a cluster that has no operator.
  good:
    story: It is pointed at the cluster that `gpufleet import` read.

managed-elsewhere:
  bad:
    story: A stack with `adopt` is run while a Flux HelmRelease installs the operator.
  good:
    story: The HelmRelease is suspended and then deleted first.

adoption-undoes-edit:
  bad:
    story: Someone raised the operator's memory limit with `kubectl set resources`.
  good:
    story: The limit is first put in `operator.resources` with `helm upgrade`.

nodes-lose-driver:
  bad:
    story: A node group was added after the takeover, and the pools now get their own drivers.
  good:
    story: The new node group is added to `pools` in the same update.

allocation-changed:
  deployed: *release
  bad:
    python: |
      GpuOperatorRelease("gpu", pools=[Pool("gpus", "kubeadm")], context="prod", allocation="dra")
  good:
    python: |
      GpuOperatorRelease("gpu", pools=[Pool("gpus", "kubeadm")], context="prod", allocation="device-plugin")

rollout-blocked:
  bad:
    story: A pool gets a new `driver_version` while a GPU pod with an `emptyDir` runs on it.
  good:
    story: >-
      The pool also gets `driver_upgrade={"wait_for": "app=train"}`, so that pod finishes first.

rollout-stuck:
  bad:
    story: A pool gets a `driver_version` for which the registry has no image.
  good:
    story: The version is corrected, and `pulumi up` runs again.

gpus-not-offered:
  bad:
    story: A new pool's nodes join the cluster, but their driver does not compile.
  good:
    story: The pool gets a driver that suits its kernel, and `pulumi up` runs again.

pool-without-operator:
  bad:
    story: A program declares a pool and no release, and the pool's cluster runs no operator.
  good:
    story: Another stack has installed the operator there.

description-ahead-of-nodes:
  bad:
    story: A team removes a taint from its pool, and its update fails. The platform's stack is then deployed.
  good:
    story: The team's update has succeeded first.
