# Rules that only a component applies.

no-counterpart:
  bad:
    python: |
      GpuPolicyAdapter("gpu", context="prod", kubernetes_provider="rke2", container_runtime="containerd",
                       images={"init_container": "nvcr.io/nvidia/cuda:11.2.1-base-ubi8"})
  good:
    python: &rke2 |
      GpuPolicyAdapter("gpu", context="prod", kubernetes_provider="rke2", container_runtime="containerd")

docker-unsupported:
  bad:
    python: |
      GpuPolicyAdapter("gpu", context="prod", kubernetes_provider="rke", container_runtime="docker")
  good:
    python: *rke2

autoscaler-is-paid:
  bad:
    python: |
      place = {"provider": "aws-1", "region": "eu-central-1", "image": "ami-07eef52105e8a2059"}
      ClaudieGpuCluster(
          "gpu-cluster", context="management", claudie_version="v0.16.0", kubernetes_version="v1.34.0",
          providers={"aws-1": {"type": "aws", "secret": {"name": "aws", "namespace": "secrets"}}},
          control_pools={"control": {**place, "server_type": "t3.medium", "count": 1}},
          pools={"gpus": {**place, "server_type": "g4dn.xlarge", "max_size": 2}},
      )
  good:
    python: |
      place = {"provider": "aws-1", "region": "eu-central-1", "image": "ami-07eef52105e8a2059"}
      ClaudieGpuCluster(
          "gpu-cluster", context="management", claudie_version="v0.16.0", kubernetes_version="v1.34.0",
          providers={"aws-1": {"type": "aws", "secret": {"name": "aws", "namespace": "secrets"}}},
          control_pools={"control": {**place, "server_type": "t3.medium", "count": 1}},
          pools={"gpus": {**place, "server_type": "g4dn.xlarge", "count": 2}},
      )

chart-from-environment:
  python: |
    GpuOperatorRelease("gpu", pools=[Pool("gpus", "kubeadm")], context="prod")
  bad:
    env: {GPUFLEET_CHART: "oci://mirror.example.com/charts/gpu-operator"}
  good: {}

chart-version-differs:
  bad:
    python: |
      GpuOperatorRelease("gpu", pools=[Pool("gpus", "kubeadm")], context="prod",
                         chart="https://mirror.example.com/gpu-operator-v26.3.3.tgz")
  good:
    python: |
      GpuOperatorRelease("gpu", pools=[Pool("gpus", "kubeadm")], context="prod", chart_version="v26.3.3",
                         chart="https://mirror.example.com/gpu-operator-v26.3.3.tgz")

machine-not-sold:
  bad:
    python: |
      GcpSpotGpuPool("gpus", cluster_name="prod", machine_type="a3-highgpu-1g", spot=False)
  good:
    python: |
      GcpSpotGpuPool("gpus", cluster_name="prod", machine_type="a3-highgpu-1g")

machine-unfit:
  bad:
    python: |
      GcpSpotGpuPool("gpus", cluster_name="prod", machine_type="g4-standard-12", sharing=2)
  good:
    python: |
      GcpSpotGpuPool("gpus", cluster_name="prod", machine_type="g4-standard-48", sharing=2)

partial-gpu-driver:
  bad:
    python: |
      GcpSpotGpuPool("gpus", cluster_name="prod", machine_type="g4-standard-12", image="cos")
  good:
    python: |
      GcpSpotGpuPool("gpus", cluster_name="prod", machine_type="g4-standard-48", image="cos")

nodes-are-public:
  bad:
    story: A pool with `rdma` was deployed while its cluster was public, and the cluster is now private.
  good:
    story: The pool is made private with `gcloud`, and `pulumi refresh` brings that into the state.

karpenter-counts-whole-gpus:
  bad:
    python: |
      KarpenterGpuNodePool("gpus", cluster_name="prod", node_role="Node", ami_version="v20260801",
                           instance_types=["p5.4xlarge"], labels={"nvidia.com/mig.config": "all-balanced"})
  good:
    python: |
      KarpenterGpuNodePool("gpus", cluster_name="prod", node_role="Node", ami_version="v20260801",
                           instance_types=["p5.4xlarge"], sharing="1g.10gb")

node-class-not-ready:
  bad:
    story: A Karpenter pool's `node_role` names a role that does not exist.
  good:
    story: It names the role that Karpenter's nodes use.

kubelet-downgraded:
  bad:
    story: >-
      After `talosctl upgrade-k8s`, a Talos pool gets a new label, and its `base_configuration` is
      still the file from the cluster's first day.
  good:
    story: The file's `machine.kubelet.image` is first changed to the version that runs.

extensions-unstated:
  note: That schematic has the extensions gvisor and intel-ucode, and one kernel argument.
  bad:
    python: |
      schematic = "b8e8fbbe1b520989e6c52c8dc8303070cb42095997e76e812fa8892393e1d176"
      base = f"machine:\n  install:\n    image: factory.talos.dev/metal-installer/{schematic}:v1.13.7"
      TalosGpuPatches(
          "gpus", talos_version="v1.13.7", gpu="L4", nodes=[{"address": "192.0.2.1", "base_configuration": base}],
          client_configuration={"ca_certificate": "...", "client_certificate": "...", "client_key": "..."},
      )
  good:
    python: |
      schematic = "b8e8fbbe1b520989e6c52c8dc8303070cb42095997e76e812fa8892393e1d176"
      base = f"machine:\n  install:\n    image: factory.talos.dev/metal-installer/{schematic}:v1.13.7"
      TalosGpuPatches(
          "gpus", talos_version="v1.13.7", gpu="L4", nodes=[{"address": "192.0.2.1", "base_configuration": base}],
          client_configuration={"ca_certificate": "...", "client_certificate": "...", "client_key": "..."},
          extra_extensions=["siderolabs/gvisor", "siderolabs/intel-ucode"], extra_kernel_args=["net.ifnames=0"],
      )

fabric-manager-unstated:
  bad:
    python: |
      TalosGpuPatches("gpus", talos_version="v1.13.7", gpu="H100")
  good:
    python: |
      TalosGpuPatches("gpus", talos_version="v1.13.7", gpu="H100", fabric_manager=True)

old-workers-lose-driver:
  bad:
    story: A migration from RHEL to RHCOS with a shared driver goes to `prepare`.
  good:
    story: The old workers' updates and autoscaling are paused, and the migration waives the rule.

driver-tag-flips:
  bad:
    story: The ClusterPolicy has `driver.version` 580.173.02, and a migration from RHEL goes to `prepare`.
  good:
    story: The ClusterPolicy names no driver image, so the operator uses its own digest.

policy-not-ready:
  bad:
    story: A migration goes to `drain` while a new worker's driver is still being built.
  good:
    story: It goes there once `kubectl get clusterpolicy` shows the state `ready`.

catalog-missing:
  bad:
    story: The operator is installed on an IBM cluster that still has its default sources turned off.
  good:
    story: The OperatorHub's `spec.disableAllDefaultSources` is first set to false.

nfd-tolerations-unsupported:
  bad:
    story: On OpenShift 4.18, a pool has the taint `team=ml:NoExecute`.
  good:
    story: It has `team=ml:NoSchedule`.

kubevirt-managed:
  bad:
    story: On OpenShift Virtualization, KubevirtPassthrough would permit a GPU that KubeVirt lacks.
  good:
    story: The HyperConverged resource permits that GPU, so there is nothing to write.

node-taint-undeclared:
  bad:
    story: After the first install, a GPU node gets the taint `spot=true:NoSchedule`.
  good:
    story: The adapter's `pools` has a pool with that taint.

ignored-under-dra:
  bad:
    python: |
      GpuOperatorRelease("gpu", pools=[Pool("gpus", "kubeadm")], context="prod", allocation="dra",
                         waive=["dra-experimental"], values={"mig": {"strategy": "mixed"}})
  good:
    python: &dra |
      GpuOperatorRelease("gpu", pools=[Pool("gpus", "kubeadm")], context="prod", allocation="dra",
                         waive=["dra-experimental"])

dra-experimental:
  bad:
    python: |
      GpuOperatorRelease("gpu", pools=[Pool("gpus", "kubeadm")], context="prod", allocation="dra")
  good:
    python: *dra

dra-autoscaling:
  bad:
    python: |
      pool = EksGpuNodePool("gpus", cluster_name="prod", instance_types=["g6.xlarge"], allocation="dra")
      GpuOperatorRelease("gpu", pools=[pool], allocation="dra", waive=["dra-experimental"])
  good:
    python: |
      pool = EksGpuNodePool("gpus", cluster_name="prod", instance_types=["g6.xlarge"], allocation="dra",
                            min_size=1)
      GpuOperatorRelease("gpu", pools=[pool], allocation="dra", waive=["dra-experimental"])

dra-lifts-gpu-limit:
  bad:
    python: |
      pool = KarpenterGpuNodePool("gpus", cluster_name="prod", node_role="nodes", ami_version="v20260801")
      GpuOperatorRelease("gpu", pools=[pool], allocation="dra", waive=["dra-experimental", "dra-autoscaling"])
  good:
    python: |
      pool = KarpenterGpuNodePool("gpus", cluster_name="prod", node_role="nodes", ami_version="v20260801",
                                  instance_types=["g6.xlarge", "g6.2xlarge"], allocation="dra")
      GpuOperatorRelease("gpu", pools=[pool], allocation="dra", waive=["dra-experimental", "dra-autoscaling"])

alerts-lack-metrics:
  bad:
    python: |
      metrics = {"data": "DCGM_FI_DEV_GPU_TEMP, gauge, Temperature"}
      GpuOperatorRelease("gpu", pools=[Pool("gpus", "kubeadm")], context="prod", alerts=True,
                         values={"dcgmExporter": {"config": metrics}})
  good:
    python: |
      GpuOperatorRelease("gpu", pools=[Pool("gpus", "kubeadm")], context="prod", alerts=True)

prometheus-missing:
  bad:
    story: The release has `alerts`, and nothing has installed the Prometheus Operator.
  good:
    story: kube-prometheus-stack runs in the cluster, or is in the release's `depends_on`.
