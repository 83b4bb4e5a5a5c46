# Who provides each layer on a node, and whether the operator's pods reach the node.

two-owners:
  check: --platform eks-al2023
  bad:
    values: |
      driver: {enabled: false}
  good:
    values: |
      driver: {enabled: false}
      toolkit: {enabled: false}

no-owner:
  bad:
    python: |
      gpus = Pool("gpus", "kubeadm")
      GpuOperatorRelease("gpu", pools=[gpus], context="prod", values={"driver": {"enabled": False}})
  good:
    python: |
      gpus = Pool("gpus", "kubeadm", host_driver=True)
      GpuOperatorRelease("gpu", pools=[gpus], context="prod")

owner-assumed:
  check: --platform kubeadm
  bad:
    values: |
      driver: {enabled: false}
  good:
    values: |
      driver: {enabled: true, version: 595.91.07}

driver-without-toolkit:
  check: --platform aks
  bad:
    values: |
      driver: {enabled: true}
      toolkit: {enabled: false}
  good:
    values: |
      driver: {enabled: true}
      toolkit:
        enabled: true
        env: [{name: RUNTIME_CONFIG_SOURCE, value: file}]

pools-disagree:
  note: On GKE, COS and Ubuntu keep their drivers in different directories.
  bad:
    python: |
      pools = [Pool("train", "gke-ubuntu"), Pool("infer", "gke-cos", gpu="L4")]
      GpuOperatorRelease("gpu", pools=pools, context="prod")
  good:
    python: |
      pools = [Pool("train", "gke-ubuntu"), Pool("infer", "gke-ubuntu", gpu="L4")]
      GpuOperatorRelease("gpu", pools=pools, context="prod")

wrong-workload:
  check: --platform kubeadm --label nvidia.com/gpu.workload.config=vm-passthrough
  bad:
    values: |
      sandboxWorkloads: {enabled: false}
  good:
    values: &sandbox |
      sandboxWorkloads: {enabled: true}

invalid-workload-label:
  values: *sandbox
  bad:
    check: --platform kubeadm --label nvidia.com/gpu.workload.config=passthrough
  good:
    check: --platform kubeadm --label nvidia.com/gpu.workload.config=vm-passthrough

opt-out-label-stripped:
  values: |
    dcgmExporter: {enabled: true}
  bad:
    check: --platform kubeadm --label nvidia.com/gpu.deploy.dcgm-exporter=false
  good:
    check: >-
      --platform kubeadm --label nvidia.com/gpu.deploy.dcgm-exporter=false
      --label feature.node.kubernetes.io/pci-10de.present=true

gke-plugin-left-on:
  values: |
    toolkit:
      env: [{name: RUNTIME_CONFIG_SOURCE, value: file}]
  bad:
    check: --platform gke-ubuntu --label gke-no-default-nvidia-gpu-device-plugin=false
  good:
    check: --platform gke-ubuntu --label gke-no-default-nvidia-gpu-device-plugin=true

nfd-blocked-by-taint:
  check: --platform kubeadm --taint team=ml:NoSchedule
  bad:
    values: |
      daemonsets:
        tolerations: [{key: nvidia.com/gpu, operator: Exists}, {key: team, value: ml}]
  good:
    values: &both-tolerate |
      daemonsets:
        tolerations: [{key: nvidia.com/gpu, operator: Exists}, {key: team, value: ml}]
      node-feature-discovery:
        worker:
          tolerations: [{key: nvidia.com/gpu, operator: Exists}, {key: team, value: ml}]

operands-blocked-by-taint:
  check: --platform kubeadm --taint team=ml:NoSchedule
  bad:
    values: |
      node-feature-discovery:
        worker:
          tolerations: [{key: nvidia.com/gpu, operator: Exists}, {key: team, value: ml}]
  good:
    values: *both-tolerate

gpu-toleration-dropped:
  note: Both lists in the bad example lack the chart's own toleration.
  check: --platform kubeadm --taint team=ml:NoSchedule
  bad:
    values: |
      daemonsets:
        tolerations: [{key: team, value: ml}]
      node-feature-discovery:
        worker:
          tolerations: [{key: team, value: ml}]
  good:
    values: *both-tolerate

nfd-not-running:
  note: The cluster has its own NFD, so the chart should install none.
  check: --platform kubeadm
  bad:
    values: |
      node-feature-discovery:
        worker: {enable: false}
  good:
    values: |
      nfd: {enabled: false}

nfd-misses-gpus:
  check: --platform kubeadm --gpu L4
  bad:
    values: |
      node-feature-discovery:
        worker:
          config: {sources: {pci: {deviceClassWhitelist: ["0200"]}}}
  good:
    values: |
      node-feature-discovery:
        worker:
          config: {sources: {pci: {deviceClassWhitelist: ["0200", "0300", "0302"]}}}

existing-nfd-unchecked:
  note: The good example assumes that you have made your own NFD worker tolerate the taint.
  values: |
    nfd: {enabled: false}
    daemonsets:
      tolerations: [{key: nvidia.com/gpu, operator: Exists}, {key: team, value: ml}]
  bad:
    check: --platform kubeadm --taint team=ml:NoSchedule
  good:
    check: --platform kubeadm --taint team=ml:NoSchedule --waive existing-nfd-unchecked

nfd-labels-dropped:
  check: --platform kubeadm
  bad:
    values: |
      node-feature-discovery:
        worker: {config: {core: {labelSources: [pci]}}}
  good:
    values: |
      node-feature-discovery:
        worker: {config: {core: {labelSources: [pci, system, kernel, local]}}}

label-not-read:
  values: |
    toolkit: {enabled: true}
  bad:
    check: --platform kubeadm --label nvidia.com/gpu.deploy.toolkit=true
  good:
    check: --platform kubeadm --label nvidia.com/gpu.deploy.container-toolkit=true

label-defeats-value:
  values: |
    cdi: {nriPluginEnabled: true}
  bad:
    check: --platform kubeadm --label nvidia.com/gpu.deploy.container-toolkit=false
  good:
    check: --platform kubeadm

sandbox-unused:
  values: |
    sandboxWorkloads: {enabled: true, mode: kata}
  bad:
    check: --platform kubeadm
  good:
    check: --platform kubeadm --label nvidia.com/gpu.workload.config=vm-passthrough
