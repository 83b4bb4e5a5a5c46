# vGPU hosts, beside container and passthrough pools. KubeVirt must be installed already, and each
# node needs its pool's `node_labels` from the stack's outputs. Every setting is in docs/reference/components.md.
config:
  gpufleet:program: kubevirt-vgpu
  gpufleet:platform: kubeadm

  # The cluster, as a context of your usual kubeconfig. The current context is never assumed.
  gpufleet:context: admin@my-cluster

  gpufleet:pools:
    containers:
      gpu: L4

    passthrough:
      workload: vm-passthrough
      gpu: L40S

    vgpu:
      workload: vm-vgpu
      # NVIDIA supports vGPU hosts only on kernels before 6.0.
      os: ubuntu 22.04
      gpu: A10
      vgpu_profile: A10-12Q
      # Built from NVIDIA's licensed download. The operator appends the OS to the tag.
      vgpu_manager_image: registry.example.com/nvidia/vgpu-manager:580.95.02

  # gpufleet:operator:
  #   image_pull_secrets: [my-registry]

  gpufleet:kubevirt:
    kubevirt_version: v1.9.0
    # To give the VMs their licence, as a Secret:
    #   pulumi config set --secret --path kubevirt.vgpu_license.client_token < client_token.tok
