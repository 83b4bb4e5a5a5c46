# The driver's version, image and kernel modules, and vGPU.

driver-version-has-os:
  check: --platform kubeadm
  bad:
    values: |
      driver: {version: 580.173.02-ubuntu24.04}
  good:
    values: &driver-580 |
      driver: {version: 580.173.02}

driver-version-malformed:
  check: --platform kubeadm
  bad:
    values: |
      driver: {version: "580"}
  good:
    values: *driver-580

driver-pin-ignored:
  bad:
    python: |
      gpus = Pool("gpus", "kubeadm", gpu="L4", driver_version="580.173.02")
      values = {"driver": {"nvidiaDriverCRD": {"enabled": False}}}
      GpuOperatorRelease("gpu", pools=[gpus], context="prod", values=values)
  good:
    python: |
      gpus = Pool("gpus", "kubeadm", gpu="L4", driver_version="580.173.02")
      GpuOperatorRelease("gpu", pools=[gpus], context="prod")

driver-unpinned:
  check: --platform kubeadm
  bad:
    values: |
      driver: {enabled: true}
  good:
    values: |
      driver: {enabled: true, version: 595.91.07}

driver-unfit-for-gpu:
  check: --platform kubeadm --gpu B200
  bad:
    values: |
      driver: {version: 550.163.01}
  good:
    values: *driver-580

driver-too-old-for-chart:
  check: --platform kubeadm
  bad:
    values: |
      driver: {version: 470.256.02}
  good:
    values: *driver-580

driver-too-old-for-gpu-cluster:
  check: --platform kubeadm
  bad:
    values: |
      gpuCluster: {deployCR: true}
      clusterPolicy: {deployCR: false}
      driver: {version: 570.172.08, nvidiaDriverCRD: {enabled: true}}
  good:
    values: |
      gpuCluster: {deployCR: true}
      clusterPolicy: {deployCR: false}
      driver: {version: 580.173.02, nvidiaDriverCRD: {enabled: true}}

image-driver-unfit-for-gpu:
  note: >-
    This GPU needs driver 595. The good example assumes that you have found that driver in the
    release notes of your image.
  values: |
    driver: {enabled: false}
    toolkit: {enabled: false}
  bad:
    check: --platform eks-al2023 --gpu RTX-PRO-4500-Server
  good:
    check: --platform eks-al2023 --gpu RTX-PRO-4500-Server --waive image-driver-unfit-for-gpu

kernel-modules-unfit-for-gpu:
  check: --platform kubeadm --gpu B200
  bad:
    values: |
      driver: {version: 580.173.02, kernelModuleType: proprietary}
  good:
    values: |
      driver: {version: 580.173.02, kernelModuleType: auto}

gds-conflict:
  check: --platform kubeadm
  bad:
    values: |
      gds: {enabled: true}
      driver: {version: "580", usePrecompiled: true}
  good:
    values: |
      gds: {enabled: true}
      driver: {version: 580.173.02, kernelModuleType: open}

no-driver-image-for-os:
  bad:
    check: --platform kubeadm --os "amzn 2023"
    values: |
      driver: {enabled: true}
  good:
    check: --platform eks-al2023
    values: |
      driver: {enabled: false}
      toolkit: {enabled: false}

openshift-driver-needs-rhcos:
  bad:
    python: |
      gpus = Pool("gpus", "openshift", gpu="L4", os="rhel 8.10")
      GpuOperatorRelease("gpu", pools=[gpus], context="prod")
  good:
    python: |
      gpus = Pool("gpus", "openshift", gpu="L4", os="rhcos")
      GpuOperatorRelease("gpu", pools=[gpus], context="prod")

driver-selectors-overlap:
  check: --platform kubeadm --label pool=train --chart-version v26.3.3
  earlier_files:
    driver.yaml: |
      apiVersion: nvidia.com/v1alpha1
      kind: NVIDIADriver
      metadata: {name: train}
      spec:
        {repository: nvcr.io/nvidia, image: driver, version: 580.173.02, nodeSelector: {pool: train}}
  bad:
    values: |
      driver:
        nvidiaDriverCRD: {enabled: true}
  good:
    values: |
      driver:
        nvidiaDriverCRD: {enabled: true, deployDefaultCR: false}

mixed-os-under-one-driver:
  bad:
    python: |
      old = Pool("old", "kubeadm", os="ubuntu 22.04")
      new = Pool("new", "kubeadm", os="ubuntu 24.04")
      values = {"driver": {"nvidiaDriverCRD": {"enabled": False}}}
      GpuOperatorRelease("gpu", pools=[old, new], context="prod", values=values)
  good:
    python: |
      old = Pool("old", "kubeadm", os="ubuntu 22.04")
      new = Pool("new", "kubeadm", os="ubuntu 24.04")
      GpuOperatorRelease("gpu", pools=[old, new], context="prod")

legacy-licensing-lost:
  check: --platform kubeadm --waive license-token-not-mounted
  bad:
    values: |
      driver:
        nvidiaDriverCRD: {enabled: true}
        repository: registry.example.com/nvidia
        version: 580.95.05
        licensingConfig: {secretName: vgpu-license, nlsEnabled: false}
  good:
    values: |
      driver:
        nvidiaDriverCRD: {enabled: true, deployDefaultCR: false}
      ---
      apiVersion: nvidia.com/v1alpha1
      kind: NVIDIADriver
      metadata: {name: guests}
      spec:
        driverType: vgpu
        repository: registry.example.com/nvidia
        image: driver
        version: 580.95.05
        licensingConfig: {secretName: vgpu-license, nlsEnabled: false}

vgpu-license-unused:
  check: --platform kubeadm
  bad:
    values: |
      driver:
        version: 580.95.05
        licensingConfig: {secretName: vgpu-license}
  good:
    values: |
      driver:
        repository: registry.example.com/nvidia
        version: 580.95.05
        licensingConfig: {secretName: vgpu-license}

vgpu-manager-ignored:
  check: --platform kubeadm --os "ubuntu 22.04"
  bad:
    values: |
      vgpuManager: {enabled: true, repository: registry.example.com/nvidia, version: 580.95.02}
  good:
    values: |
      sandboxWorkloads: {enabled: true, defaultWorkload: vm-vgpu}
      vgpuManager: {enabled: true, repository: registry.example.com/nvidia, version: 580.95.02}

vgpu-on-talos:
  values: |
    sandboxWorkloads: {enabled: true, defaultWorkload: vm-vgpu}
    vgpuManager: {enabled: true, repository: registry.example.com/nvidia, version: 580.95.02}
  bad:
    check: --platform talos
  good:
    check: --platform kubeadm --os "ubuntu 22.04"

vgpu-pool-incomplete:
  bad:
    python: |
      vms = Pool("vms", "kubeadm", os="ubuntu 22.04", gpu="A10", workload="vm-vgpu")
      GpuOperatorRelease("gpu", pools=[vms], context="prod")
  good:
    python: &vgpu-host |
      vms = Pool("vms", "kubeadm", os="ubuntu 22.04", gpu="A10", workload="vm-vgpu", vgpu_profile="A10-12Q",
                 vgpu_manager_image="registry.example.com/nvidia/vgpu-manager:580.95.02")
      GpuOperatorRelease("gpu", pools=[vms], context="prod")

vgpu-host-unsupported:
  bad:
    python: |
      vms = Pool("vms", "kubeadm", os="ubuntu 24.04", gpu="A10", workload="vm-vgpu", vgpu_profile="A10-12Q",
                 vgpu_manager_image="registry.example.com/nvidia/vgpu-manager:580.95.02")
      GpuOperatorRelease("gpu", pools=[vms], context="prod")
  good:
    python: *vgpu-host

vgpu-profile-unknown:
  note: The A10 has 24 GB, which cannot be divided into profiles of 10 GB.
  bad:
    python: |
      vms = Pool("vms", "kubeadm", os="ubuntu 22.04", gpu="A10", workload="vm-vgpu", vgpu_profile="A10-10Q",
                 vgpu_manager_image="registry.example.com/nvidia/vgpu-manager:580.95.02")
      GpuOperatorRelease("gpu", pools=[vms], context="prod")
  good:
    python: *vgpu-host

selector-needs-driver:
  bad:
    python: |
      pool = Pool("gpus", "kubeadm", node_selector={"nvidia.com/gpu.product": "NVIDIA-L4"})
      GpuOperatorRelease("gpu", pools=[pool], context="prod")
  good:
    python: |
      pool = Pool("gpus", "kubeadm", node_selector={"example.com/rack": "l4"})
      GpuOperatorRelease("gpu", pools=[pool], context="prod")

gpu-differs:
  note: That PCI ID is the GTX 1650's.
  bad:
    python: |
      gpus = Pool("gpus", "kubeadm", gpu="L4", pci_ids=["10de:1f82"])
      GpuOperatorRelease("gpu", pools=[gpus], context="prod")
  good:
    python: |
      gpus = Pool("gpus", "kubeadm", pci_ids=["10de:1f82"])
      GpuOperatorRelease("gpu", pools=[gpus], context="prod")
