# The container toolkit and the container runtime.

nri-needs-cdi-and-toolkit:
  check: --platform kubeadm
  bad:
    values: |
      cdi: {enabled: false, nriPluginEnabled: true}
  good:
    values: &nri |
      cdi: {enabled: true, nriPluginEnabled: true}

wrong-runtime-socket:
  check: --platform rke2
  bad:
    values: |
      toolkit: {enabled: true}
  good:
    values: |
      toolkit:
        env:
          - {name: CONTAINERD_SOCKET, value: /run/k3s/containerd/containerd.sock}

wrong-runtime-config:
  note: The bad example names the template, `config.toml.tmpl`.
  check: --platform rke2
  bad:
    values: |
      toolkit:
        env:
          - {name: CONTAINERD_SOCKET, value: /run/k3s/containerd/containerd.sock}
          - {name: CONTAINERD_CONFIG, value: /var/lib/rancher/rke2/agent/etc/containerd/config.toml.tmpl}
  good:
    values: |
      toolkit:
        env:
          - {name: CONTAINERD_SOCKET, value: /run/k3s/containerd/containerd.sock}
          - {name: CONTAINERD_CONFIG, value: /var/lib/rancher/rke2/agent/etc/containerd/config.toml}

wrong-config-source:
  check: --platform gke-ubuntu
  bad:
    values: |
      toolkit: {enabled: true}
  good:
    values: &config-from-file |
      toolkit:
        env:
          - {name: RUNTIME_CONFIG_SOURCE, value: file}

toolkit-variable-misspelt:
  check: --platform kubeadm
  bad:
    values: |
      toolkit:
        env:
          - {name: CONTAINERD_CONFIG_SOURCE, value: file}
  good:
    values: *config-from-file

runtime-config-overwritten:
  check: --platform claudie
  bad:
    values: |
      cdi: {enabled: true}
  good:
    values: *nri

wrong-driver-directory:
  check: --platform gke-cos
  bad:
    values: |
      driver: {enabled: false}
      toolkit:
        env: [{name: RUNTIME_CONFIG_SOURCE, value: file}]
  good:
    values: |
      driver: {enabled: false}
      hostPaths: {driverInstallDir: /home/kubernetes/bin/nvidia}
      toolkit:
        installDir: /home/kubernetes/bin/nvidia
        env: [{name: RUNTIME_CONFIG_SOURCE, value: file}]

cdi-needed:
  check: --platform talos
  bad:
    values: |
      driver: {enabled: false}
      toolkit: {enabled: false}
      hostPaths: {driverInstallDir: /usr/local}
      cdi: {enabled: false}
  good:
    values: |
      driver: {enabled: false}
      toolkit: {enabled: false}
      hostPaths: {driverInstallDir: /usr/local}

cdi-hook-missing:
  note: The AL2023 pool brings its own toolkit, and the Ubuntu pool uses the operator's.
  bad:
    python: |
      pools = [Pool("al2023", "eks-al2023"), Pool("ubuntu", "eks-ubuntu")]
      GpuOperatorRelease("gpu", pools=pools, context="prod", values={"cdi": {"enabled": True}})
  good:
    python: |
      pools = [Pool("al2023", "eks-al2023"), Pool("ubuntu", "eks-ubuntu")]
      GpuOperatorRelease("gpu", pools=pools, context="prod", values={"cdi": {"enabled": False}})

wrong-runtime-class:
  check: --platform eks-al2023
  bad:
    values: |
      driver: {enabled: false}
      toolkit: {enabled: false}
      operator: {runtimeClass: nvidia-container-runtime}
  good:
    values: |
      driver: {enabled: false}
      toolkit: {enabled: false}
      operator: {runtimeClass: nvidia}

toolkit-version-unfit:
  check: --platform kubeadm
  bad:
    values: |
      toolkit: {enabled: true, version: v1.20.0-ubuntu20.04}
  good:
    values: |
      toolkit: {enabled: true}

runtime-lacks-nri:
  note: Only `doctor` sees the version of the runtime.
  bad:
    cluster: |
      ClusterPolicy/cluster-policy:
        spec: {cdi: {nriPluginEnabled: true}}
      Node/gpu-1:
        status:
          nodeInfo: {containerRuntimeVersion: "containerd://1.7.27"}
          allocatable: {nvidia.com/gpu: "0"}
  good:
    cluster: |
      ClusterPolicy/cluster-policy:
        spec: {cdi: {nriPluginEnabled: true}}
      Node/gpu-1:
        status:
          nodeInfo: {containerRuntimeVersion: "containerd://1.7.30"}

runtimes-differ:
  note: The examples add a second node beside `gpu-1`, which runs containerd.
  bad:
    cluster: |
      Node/gpu-2:
        metadata:
          labels: {gpufleet.io/pool: more, feature.node.kubernetes.io/pci-10de.present: "true"}
        status:
          nodeInfo: {containerRuntimeVersion: "cri-o://1.34.1"}
  good:
    cluster: |
      Node/gpu-2:
        metadata:
          labels: {gpufleet.io/pool: more, feature.node.kubernetes.io/pci-10de.present: "true"}
        status:
          nodeInfo: {containerRuntimeVersion: "containerd://2.1.4"}
          allocatable: {nvidia.com/gpu: "1"}
