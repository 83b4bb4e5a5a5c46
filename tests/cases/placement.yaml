# Observed with the real GPU Operator v26.7.0 and its chart on a Kubernetes 1.34 control plane, with
# simulated kubelets and NFD labelling. Each pool is one node; `daemonsets` had a pod on it.
# Each of `steps` then sets labels on nodes, and has its own observation.
- id: chart-defaults
  values: {}
  pools:
  - name: gpu
    taints: ['nvidia.com/gpu=present:NoSchedule']
    daemonsets: [gpu-feature-discovery, gpu-operator-node-feature-discovery-worker, nvidia-container-toolkit-daemonset,
      nvidia-dcgm-exporter, nvidia-device-plugin-daemonset, nvidia-driver-daemonset, nvidia-operator-validator]
  - name: cpu
    gpu: false
    daemonsets: [gpu-operator-node-feature-discovery-worker]
  driver_images: {nvidia-driver-daemonset: 'nvcr.io/nvidia/driver:595.91.07-ubuntu24.04'}
- id: spot-taint-operands-only
  values:
    cdi: {enabled: true, nriPluginEnabled: true}
    daemonsets:
      tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      - {key: claudie.io/spot, operator: Exists, effect: NoSchedule}
  pools:
  - name: spot
    labels: {claudie.io/spot: 'true'}
    taints: ['claudie.io/spot=true:NoSchedule']
    daemonsets: []
  - name: cpu
    gpu: false
    daemonsets: [gpu-operator-node-feature-discovery-worker]
- id: spot-taint-both-lists
  values:
    cdi: {enabled: true, nriPluginEnabled: true}
    daemonsets:
      tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      - {key: claudie.io/spot, operator: Exists, effect: NoSchedule}
    node-feature-discovery:
      worker:
        tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
        - {key: claudie.io/spot, operator: Exists, effect: NoSchedule}
  pools:
  - name: spot
    labels: {claudie.io/spot: 'true'}
    taints: ['claudie.io/spot=true:NoSchedule']
    daemonsets: [gpu-feature-discovery, gpu-operator-node-feature-discovery-worker, nvidia-container-toolkit-daemonset,
      nvidia-dcgm-exporter, nvidia-device-plugin-daemonset, nvidia-driver-daemonset, nvidia-operator-validator]
  - name: cpu
    gpu: false
    daemonsets: [gpu-operator-node-feature-discovery-worker]
  driver_images: {nvidia-driver-daemonset: 'nvcr.io/nvidia/driver:595.91.07-ubuntu24.04'}
- id: toleration-list-replaced
  values:
    daemonsets:
      tolerations:
      - {key: team, operator: Exists}
    node-feature-discovery:
      worker:
        tolerations:
        - {operator: Exists}
  pools:
  - name: both
    taints: ['nvidia.com/gpu=true:NoSchedule', 'team=ml:NoSchedule']
    daemonsets: [gpu-operator-node-feature-discovery-worker]
  - name: team
    taints: ['team=ml:NoExecute']
    daemonsets: [gpu-feature-discovery, gpu-operator-node-feature-discovery-worker, nvidia-container-toolkit-daemonset,
      nvidia-dcgm-exporter, nvidia-device-plugin-daemonset, nvidia-driver-daemonset, nvidia-operator-validator]
  - name: soft
    taints: ['cost=high:PreferNoSchedule']
    daemonsets: [gpu-feature-discovery, gpu-operator-node-feature-discovery-worker, nvidia-container-toolkit-daemonset,
      nvidia-dcgm-exporter, nvidia-device-plugin-daemonset, nvidia-driver-daemonset, nvidia-operator-validator]
  driver_images: {nvidia-driver-daemonset: 'nvcr.io/nvidia/driver:595.91.07-ubuntu24.04'}
- id: eks-al2023
  values:
    driver: {enabled: false}
    toolkit: {enabled: false}
    cdi: {enabled: false}
    migManager: {enabled: false}
  pools:
  - name: gpu
    os: amzn 2023
    taints: ['nvidia.com/gpu=true:NoSchedule']
    daemonsets: [gpu-feature-discovery, gpu-operator-node-feature-discovery-worker, nvidia-dcgm-exporter, nvidia-device-plugin-daemonset,
      nvidia-operator-validator]
- id: eks-al2023-chart-defaults
  values: {}
  pools:
  - name: gpu
    os: amzn 2023
    taints: ['nvidia.com/gpu=true:NoSchedule']
    daemonsets: [gpu-feature-discovery, gpu-operator-node-feature-discovery-worker, nvidia-container-toolkit-daemonset,
      nvidia-dcgm-exporter, nvidia-device-plugin-daemonset, nvidia-driver-daemonset, nvidia-operator-validator]
  driver_images: {nvidia-driver-daemonset: 'nvcr.io/nvidia/driver:595.91.07-amzn2023'}
- id: no-gpu-nodes
  values:
    driver: {enabled: false}
    toolkit: {enabled: false}
    cdi: {enabled: false}
    migManager: {enabled: false}
  pools:
  - name: cpu
    gpu: false
    daemonsets: [gpu-operator-node-feature-discovery-worker]
- id: opt-out-label-at-registration
  values:
    driver: {enabled: false}
    toolkit: {enabled: false}
    cdi: {enabled: false}
    migManager: {enabled: false}
  pools:
  - name: plain
    os: bottlerocket 1.50
    labels: {nvidia.com/gpu.deploy.device-plugin: 'false'}
    daemonsets: [gpu-feature-discovery, gpu-operator-node-feature-discovery-worker, nvidia-dcgm-exporter, nvidia-device-plugin-daemonset,
      nvidia-operator-validator]
  - name: with-pci
    os: bottlerocket 1.50
    labels: {nvidia.com/gpu.deploy.device-plugin: 'false', feature.node.kubernetes.io/pci-10de.present: 'true'}
    daemonsets: [gpu-feature-discovery, gpu-operator-node-feature-discovery-worker, nvidia-dcgm-exporter, nvidia-operator-validator]
  - name: al2023
    os: amzn 2023
    daemonsets: [gpu-feature-discovery, gpu-operator-node-feature-discovery-worker, nvidia-dcgm-exporter, nvidia-device-plugin-daemonset,
      nvidia-operator-validator]
- id: mixed-os-cluster-policy
  values: {}
  pools:
  - name: jammy
    os: ubuntu 22.04
    daemonsets: [gpu-feature-discovery, gpu-operator-node-feature-discovery-worker, nvidia-container-toolkit-daemonset,
      nvidia-dcgm-exporter, nvidia-device-plugin-daemonset, nvidia-driver-daemonset, nvidia-operator-validator]
  - name: noble
    os: ubuntu 24.04
    daemonsets: [gpu-feature-discovery, gpu-operator-node-feature-discovery-worker, nvidia-container-toolkit-daemonset,
      nvidia-dcgm-exporter, nvidia-device-plugin-daemonset, nvidia-driver-daemonset, nvidia-operator-validator]
  driver_images: {nvidia-driver-daemonset: 'nvcr.io/nvidia/driver:595.91.07-ubuntu22.04'}
- id: mixed-os-driver-per-pool
  values:
    driver:
      nvidiaDriverCRD: {enabled: true, deployDefaultCR: false}
  manifests:
  - apiVersion: nvidia.com/v1alpha1
    kind: NVIDIADriver
    metadata: {name: jammy}
    spec:
      driverType: gpu
      repository: nvcr.io/nvidia
      image: driver
      version: 580.126.20
      nodeSelector: {pool: jammy}
  - apiVersion: nvidia.com/v1alpha1
    kind: NVIDIADriver
    metadata: {name: noble}
    spec:
      driverType: gpu
      repository: nvcr.io/nvidia
      image: driver
      version: 595.91.07
      nodeSelector: {pool: noble}
  pools:
  - name: jammy
    os: ubuntu 22.04
    labels: {pool: jammy}
    daemonsets: [gpu-feature-discovery, gpu-operator-node-feature-discovery-worker, nvidia-container-toolkit-daemonset,
      nvidia-dcgm-exporter, nvidia-device-plugin-daemonset, nvidia-gpu-driver-ubuntu22.04, nvidia-operator-validator]
  - name: noble
    os: ubuntu 24.04
    labels: {pool: noble}
    daemonsets: [gpu-feature-discovery, gpu-operator-node-feature-discovery-worker, nvidia-container-toolkit-daemonset,
      nvidia-dcgm-exporter, nvidia-device-plugin-daemonset, nvidia-gpu-driver-ubuntu24.04, nvidia-operator-validator]
  - name: al2023
    os: amzn 2023
    labels: {pool: al2023}
    daemonsets: [gpu-feature-discovery, gpu-operator-node-feature-discovery-worker, nvidia-container-toolkit-daemonset,
      nvidia-dcgm-exporter, nvidia-device-plugin-daemonset, nvidia-operator-validator]
  driver_images: {nvidia-gpu-driver-ubuntu22.04: 'nvcr.io/nvidia/driver:580.126.20-ubuntu22.04', nvidia-gpu-driver-ubuntu24.04: 'nvcr.io/nvidia/driver:595.91.07-ubuntu24.04'}
- id: driver-per-pool-misses-taint
  values:
    driver:
      nvidiaDriverCRD: {enabled: true, deployDefaultCR: false}
    daemonsets:
      tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      - {key: claudie.io/spot, operator: Exists, effect: NoSchedule}
    node-feature-discovery:
      worker:
        tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
        - {key: claudie.io/spot, operator: Exists, effect: NoSchedule}
  manifests:
  - apiVersion: nvidia.com/v1alpha1
    kind: NVIDIADriver
    metadata: {name: spot}
    spec:
      driverType: gpu
      repository: nvcr.io/nvidia
      image: driver
      version: 595.91.07
      nodeSelector: {claudie.io/spot: 'true'}
  pools:
  - name: spot
    labels: {claudie.io/spot: 'true'}
    taints: ['claudie.io/spot=true:NoSchedule']
    daemonsets: [gpu-feature-discovery, gpu-operator-node-feature-discovery-worker, nvidia-container-toolkit-daemonset,
      nvidia-dcgm-exporter, nvidia-device-plugin-daemonset, nvidia-operator-validator]
  - name: cpu
    gpu: false
    daemonsets: [gpu-operator-node-feature-discovery-worker]
  driver_images: {nvidia-gpu-driver-ubuntu24.04: 'nvcr.io/nvidia/driver:595.91.07-ubuntu24.04'}
- id: driver-selectors-overlap
  values:
    driver:
      nvidiaDriverCRD: {enabled: true, deployDefaultCR: false}
  manifests:
  - apiVersion: nvidia.com/v1alpha1
    kind: NVIDIADriver
    metadata: {name: one}
    spec:
      driverType: gpu
      repository: nvcr.io/nvidia
      image: driver
      version: 580.126.20
      nodeSelector: {zone: a}
  - apiVersion: nvidia.com/v1alpha1
    kind: NVIDIADriver
    metadata: {name: two}
    spec:
      driverType: gpu
      repository: nvcr.io/nvidia
      image: driver
      version: 595.91.07
      nodeSelector: {pool: x}
  pools:
  - name: overlap
    labels: {zone: a, pool: x}
    daemonsets: [gpu-feature-discovery, gpu-operator-node-feature-discovery-worker, nvidia-container-toolkit-daemonset,
      nvidia-dcgm-exporter, nvidia-device-plugin-daemonset, nvidia-operator-validator]
  - name: only-one
    labels: {zone: a}
    daemonsets: [gpu-feature-discovery, gpu-operator-node-feature-discovery-worker, nvidia-container-toolkit-daemonset,
      nvidia-dcgm-exporter, nvidia-device-plugin-daemonset, nvidia-operator-validator]
- id: talos-passthrough
  values:
    sandboxWorkloads: {enabled: true, defaultWorkload: vm-passthrough}
    driver: {enabled: false}
    toolkit: {enabled: false}
    devicePlugin: {enabled: false}
  pools:
  - name: vms
    os: talos v1.12.6
    labels: {nvidia.com/gpu.workload.config: vm-passthrough}
    daemonsets: [gpu-operator-node-feature-discovery-worker, nvidia-sandbox-device-plugin-daemonset, nvidia-sandbox-validator,
      nvidia-vfio-manager]
  - name: containers
    os: talos v1.12.6
    labels: {nvidia.com/gpu.workload.config: container}
    daemonsets: [gpu-feature-discovery, gpu-operator-node-feature-discovery-worker, nvidia-dcgm-exporter, nvidia-operator-validator]
  - name: unlabelled
    os: talos v1.12.6
    daemonsets: [gpu-operator-node-feature-discovery-worker, nvidia-sandbox-device-plugin-daemonset, nvidia-sandbox-validator,
      nvidia-vfio-manager]
- id: three-workloads
  values:
    sandboxWorkloads: {enabled: true}
    vgpuManager: {enabled: true, repository: registry.example.com/nvidia, version: 580.95.02}
  pools:
  - name: containers
    daemonsets: [gpu-feature-discovery, gpu-operator-node-feature-discovery-worker, nvidia-container-toolkit-daemonset,
      nvidia-dcgm-exporter, nvidia-device-plugin-daemonset, nvidia-driver-daemonset, nvidia-operator-validator]
  - name: passthrough
    labels: {nvidia.com/gpu.workload.config: vm-passthrough}
    daemonsets: [gpu-operator-node-feature-discovery-worker, nvidia-sandbox-device-plugin-daemonset, nvidia-sandbox-validator,
      nvidia-vfio-manager]
  - name: vgpu
    labels: {nvidia.com/gpu.workload.config: vm-vgpu}
    daemonsets: [gpu-operator-node-feature-discovery-worker, nvidia-sandbox-device-plugin-daemonset, nvidia-sandbox-validator,
      nvidia-vgpu-device-manager, nvidia-vgpu-manager-daemonset]
  - name: misspelt
    labels: {nvidia.com/gpu.workload.config: vgpu}
    daemonsets: [gpu-feature-discovery, gpu-operator-node-feature-discovery-worker, nvidia-container-toolkit-daemonset,
      nvidia-dcgm-exporter, nvidia-device-plugin-daemonset, nvidia-driver-daemonset, nvidia-operator-validator]
  driver_images: {nvidia-driver-daemonset: 'nvcr.io/nvidia/driver:595.91.07-ubuntu24.04'}
- id: mig-capable
  values: {}
  pools:
  - name: a100
    labels: {nvidia.com/mig.capable: 'true', nvidia.com/mig.config: all-1g.10gb}
    daemonsets: [gpu-feature-discovery, gpu-operator-node-feature-discovery-worker, nvidia-container-toolkit-daemonset,
      nvidia-dcgm-exporter, nvidia-device-plugin-daemonset, nvidia-driver-daemonset, nvidia-mig-manager, nvidia-operator-validator]
  - name: l4
    labels: {nvidia.com/mig.capable: 'false'}
    daemonsets: [gpu-feature-discovery, gpu-operator-node-feature-discovery-worker, nvidia-container-toolkit-daemonset,
      nvidia-dcgm-exporter, nvidia-device-plugin-daemonset, nvidia-driver-daemonset, nvidia-operator-validator]
  driver_images: {nvidia-driver-daemonset: 'nvcr.io/nvidia/driver:595.91.07-ubuntu24.04'}
- id: invalid-workload
  values:
    sandboxWorkloads: {enabled: true, defaultWorkload: vgpu}
  pools:
  - {name: gpu}
  rejected_key: sandboxWorkloads.defaultWorkload
- id: driver-per-pool-with-vgpu
  values:
    driver:
      nvidiaDriverCRD: {enabled: true, deployDefaultCR: false}
    sandboxWorkloads: {enabled: true}
    vgpuManager: {enabled: true, repository: registry.example.com/nvidia, version: 580.95.02}
    daemonsets:
      tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      - {key: spot, operator: Exists, effect: NoSchedule}
    node-feature-discovery:
      worker:
        tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
        - {key: spot, operator: Exists, effect: NoSchedule}
  manifests:
  - apiVersion: nvidia.com/v1alpha1
    kind: NVIDIADriver
    metadata: {name: spot}
    spec:
      driverType: gpu
      repository: nvcr.io/nvidia
      image: driver
      version: 595.91.07
      nodeSelector: {gpufleet.io/pool: spot}
      tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      - {key: spot, operator: Exists, effect: NoSchedule}
  - apiVersion: nvidia.com/v1alpha1
    kind: NVIDIADriver
    metadata: {name: vgpu}
    spec:
      driverType: vgpu-host-manager
      repository: registry.example.com/nvidia
      image: vgpu-manager
      version: 580.95.02
      nodeSelector: {gpufleet.io/pool: vgpu}
  pools:
  - name: spot
    labels: {gpufleet.io/pool: spot}
    taints: ['spot=true:NoSchedule', 'nvidia.com/gpu=present:NoSchedule']
    daemonsets: [gpu-feature-discovery, gpu-operator-node-feature-discovery-worker, nvidia-container-toolkit-daemonset,
      nvidia-dcgm-exporter, nvidia-device-plugin-daemonset, nvidia-gpu-driver-ubuntu24.04, nvidia-operator-validator]
  - name: vgpu
    labels: {gpufleet.io/pool: vgpu, nvidia.com/gpu.workload.config: vm-vgpu}
    daemonsets: [gpu-operator-node-feature-discovery-worker, nvidia-sandbox-device-plugin-daemonset, nvidia-sandbox-validator,
      nvidia-vgpu-device-manager, nvidia-vgpu-host-manager-driver-ubuntu24.04]
  - name: vgpu-values-only
    labels: {nvidia.com/gpu.workload.config: vm-vgpu}
    daemonsets: [gpu-operator-node-feature-discovery-worker, nvidia-sandbox-device-plugin-daemonset, nvidia-sandbox-validator,
      nvidia-vgpu-device-manager]
  driver_images: {nvidia-gpu-driver-ubuntu24.04: 'nvcr.io/nvidia/driver:595.91.07-ubuntu24.04', nvidia-vgpu-host-manager-driver-ubuntu24.04: 'registry.example.com/nvidia/vgpu-manager:580.95.02-ubuntu24.04'}
- id: talos-containers-and-vms
  values:
    driver: {enabled: false}
    toolkit: {enabled: false}
    vfioManager: {enabled: false}
    hostPaths: {driverInstallDir: /usr/local}
    sandboxWorkloads: {enabled: true}
  pools:
  - name: containers
    os: talos v1.13.7
    labels: {nvidia.com/gpu.workload.config: container}
    daemonsets: [gpu-feature-discovery, gpu-operator-node-feature-discovery-worker, nvidia-dcgm-exporter, nvidia-device-plugin-daemonset,
      nvidia-operator-validator]
  - name: vms
    os: talos v1.13.7
    labels: {nvidia.com/gpu.workload.config: vm-passthrough}
    daemonsets: [gpu-operator-node-feature-discovery-worker, nvidia-sandbox-device-plugin-daemonset, nvidia-sandbox-validator]
- id: operands-off-then-on
  values: {}
  pools:
  - name: old
    os: rhel 8.10
    daemonsets: [gpu-feature-discovery, gpu-operator-node-feature-discovery-worker, nvidia-container-toolkit-daemonset,
      nvidia-dcgm-exporter, nvidia-device-plugin-daemonset, nvidia-driver-daemonset, nvidia-operator-validator]
  - name: replacement
    os: ubuntu 24.04
    labels: {nvidia.com/gpu.deploy.operands: 'false', nvidia.com/gpu.deploy.driver: 'false'}
    daemonsets: [gpu-operator-node-feature-discovery-worker]
  steps:
  - labels:
      replacement: {nvidia.com/gpu.deploy.operands: 'true'}
    daemonsets:
      old: [gpu-feature-discovery, gpu-operator-node-feature-discovery-worker, nvidia-container-toolkit-daemonset,
        nvidia-dcgm-exporter, nvidia-device-plugin-daemonset, nvidia-driver-daemonset, nvidia-operator-validator]
      replacement: [gpu-feature-discovery, gpu-operator-node-feature-discovery-worker, nvidia-container-toolkit-daemonset,
        nvidia-dcgm-exporter, nvidia-device-plugin-daemonset, nvidia-driver-daemonset, nvidia-operator-validator]
    driver_images: {nvidia-driver-daemonset: 'nvcr.io/nvidia/driver:595.91.07-rhel8'}
  driver_images: {nvidia-driver-daemonset: 'nvcr.io/nvidia/driver:595.91.07-rhel8'}
- id: os-migration-by-labels
  values: {}
  pools:
  - name: a-old
    os: ubuntu 22.04
    daemonsets: [gpu-feature-discovery, gpu-operator-node-feature-discovery-worker, nvidia-container-toolkit-daemonset,
      nvidia-dcgm-exporter, nvidia-device-plugin-daemonset, nvidia-driver-daemonset, nvidia-operator-validator]
  - name: b-new
    os: ubuntu 24.04
    labels: {nvidia.com/gpu.deploy.operands: 'false', nvidia.com/gpu.deploy.driver: 'false'}
    daemonsets: [gpu-operator-node-feature-discovery-worker]
  steps:
  - labels:
      a-old: {nvidia.com/gpu.deploy.driver: 'false'}
    daemonsets:
      a-old: [gpu-feature-discovery, gpu-operator-node-feature-discovery-worker, nvidia-container-toolkit-daemonset,
        nvidia-dcgm-exporter, nvidia-device-plugin-daemonset, nvidia-operator-validator]
      b-new: [gpu-operator-node-feature-discovery-worker]
    driver_images: {nvidia-driver-daemonset: 'nvcr.io/nvidia/driver:595.91.07-ubuntu22.04'}
  - labels:
      b-new: {nvidia.com/gpu.deploy.operands: 'true', nvidia.com/gpu.deploy.driver: 'true'}
    daemonsets:
      a-old: [gpu-feature-discovery, gpu-operator-node-feature-discovery-worker, nvidia-container-toolkit-daemonset,
        nvidia-dcgm-exporter, nvidia-device-plugin-daemonset, nvidia-operator-validator]
      b-new: [gpu-feature-discovery, gpu-operator-node-feature-discovery-worker, nvidia-container-toolkit-daemonset,
        nvidia-dcgm-exporter, nvidia-device-plugin-daemonset, nvidia-driver-daemonset, nvidia-operator-validator]
    driver_images: {nvidia-driver-daemonset: 'nvcr.io/nvidia/driver:595.91.07-ubuntu22.04'}
  driver_images: {nvidia-driver-daemonset: 'nvcr.io/nvidia/driver:595.91.07-ubuntu22.04'}
