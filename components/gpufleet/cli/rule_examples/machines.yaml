# What a pool's machines imply, and the operands' resources.

driver-unfit-for-machine:
  check: --platform aks --machine-type Standard_NV36ads_A10_v5
  bad:
    values: |
      toolkit:
        env: [{name: RUNTIME_CONFIG_SOURCE, value: file}]
  good:
    values: |
      driver: {repository: registry.example/grid, version: 580.95.05}
      toolkit:
        env: [{name: RUNTIME_CONFIG_SOURCE, value: file}]

secure-boot-refuses-driver:
  bad:
    python: |
      gpus = Pool("gpus", "kubeadm", gpu="L4", secure_boot=True)
      GpuOperatorRelease("gpu", pools=[gpus], context="prod")
  good:
    python: |
      gpus = Pool("gpus", "kubeadm", gpu="L4", secure_boot=True, host_driver=True)
      GpuOperatorRelease("gpu", pools=[gpus], context="prod")

fabric-manager-needed:
  check: --platform kubeadm --machine-type a3-highgpu-8g
  bad:
    values: |
      driver: {enabled: false}
  good:
    values: |
      driver: {enabled: true}

mig-needs-reboot:
  check: --platform kubeadm --machine-type a2-highgpu-1g --label nvidia.com/mig.config=all-1g.5gb
  bad:
    values: |
      migManager: {enabled: true}
  good:
    values: |
      migManager:
        env: [{name: WITH_REBOOT, value: "true"}]

runtime-lacks-cdi:
  check: --platform kubeadm --runtime containerd://1.6.36
  bad:
    values: |
      cdi: {enabled: true}
  good:
    values: |
      cdi: {enabled: false}

rdma-needs-mellanox:
  check: --platform eks-ubuntu
  bad:
    values: |
      driver: {rdma: {enabled: true}}
  good:
    values: |
      driver: {rdma: {enabled: false}}

resources-invalid:
  check: --platform kubeadm
  bad:
    values: |
      operator:
        resources: {requests: {memory: 1Gi}}
  good:
    values: |
      operator:
        resources: {requests: {memory: 1Gi}, limits: {memory: 1Gi}}

limit-too-small:
  check: --platform kubeadm
  bad:
    values: |
      driver:
        resources: {limits: {memory: 512Mi}}
  good:
    values: |
      driver:
        resources: {limits: {memory: 16Gi}}
