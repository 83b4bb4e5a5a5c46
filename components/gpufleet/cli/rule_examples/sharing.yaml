# Time slicing, MPS and MIG.

plugin-config-incomplete:
  check: --platform kubeadm
  bad:
    values: |
      devicePlugin:
        config: {create: true, name: sharing, default: shared}
  good:
    values: &time-slicing |
      devicePlugin:
        config:
          create: true
          name: sharing
          default: shared
          data:
            shared: |
              version: v1
              sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 4}]}}

sharing-config-invalid:
  note: The entry in the bad example asks for only one replica.
  check: --platform kubeadm
  bad:
    values: |
      devicePlugin:
        config:
          create: true
          name: sharing
          default: shared
          data:
            shared: |
              version: v1
              sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 1}]}}
  good:
    values: *time-slicing

sharing-key-ignored:
  note: The bad example has `timeSlicing` at the top level, not under `sharing`.
  check: --platform kubeadm
  bad:
    values: |
      devicePlugin:
        config:
          create: true
          name: sharing
          default: shared
          data:
            shared: |
              version: v1
              timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 4}]}
  good:
    values: *time-slicing

sharing-config-unused:
  note: The good example names a ConfigMap that you create yourself.
  check: --platform kubeadm
  bad:
    values: |
      devicePlugin:
        config: {default: shared}
  good:
    values: |
      devicePlugin:
        config: {name: sharing, default: shared}

sharing-entry-missing:
  values: |
    devicePlugin:
      config:
        create: true
        name: sharing
        data:
          shared: |
            version: v1
            sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 4}]}}
  bad:
    check: --platform kubeadm --label nvidia.com/device-plugin.config=time-sliced
  good:
    check: --platform kubeadm --label nvidia.com/device-plugin.config=shared

sharing-overridden:
  bad:
    python: |
      gpus = Pool("gpus", "kubeadm", gpu="H100", sharing="1g.10gb")
      GpuOperatorRelease("gpu", pools=[gpus], context="prod", values={"mig": {"strategy": "mixed"}})
  good:
    python: |
      gpus = Pool("gpus", "kubeadm", gpu="H100", sharing={"mig": "1g.10gb", "mig_strategy": "mixed"})
      GpuOperatorRelease("gpu", pools=[gpus], context="prod")

mps-conflict:
  note: The pool's GPUs are split by MIG, so the good example uses time slicing in place of MPS.
  check: --platform kubeadm --gpu H100 --label nvidia.com/mig.config=all-1g.10gb
  bad:
    values: |
      devicePlugin:
        config:
          create: true
          name: sharing
          default: shared
          data:
            shared: |
              version: v1
              sharing: {mps: {resources: [{name: nvidia.com/gpu, replicas: 4}]}}
  good:
    values: *time-slicing

mig-profile-unfit:
  note: The profile `1g.5gb` belongs to the A100 with 40 GB.
  values: &single |
    mig: {strategy: single}
  bad:
    check: --platform kubeadm --gpu H100 --label nvidia.com/mig.config=all-1g.5gb
  good:
    check: --platform kubeadm --gpu H100 --label nvidia.com/mig.config=all-1g.10gb

mig-not-served:
  check: --platform kubeadm --gpu H100 --label nvidia.com/mig.config=all-balanced
  bad:
    values: *single
  good:
    values: |
      mig: {strategy: mixed}

mig-config-incomplete:
  note: The good example names a ConfigMap that you create yourself.
  check: --platform kubeadm
  bad:
    values: |
      migManager:
        config: {create: true, name: mig-layouts}
  good:
    values: |
      migManager:
        config: {create: false, name: mig-layouts}

mig-on-talos:
  bad:
    python: |
      gpus = TalosGpuPatches("gpus", talos_version="v1.13.7", gpu="A30", sharing="1g.6gb")
      GpuOperatorRelease("gpu", pools=[gpus], context="prod")
  good:
    python: |
      gpus = TalosGpuPatches("gpus", talos_version="v1.13.7", gpu="A30", sharing=4)
      GpuOperatorRelease("gpu", pools=[gpus], context="prod")

autoscaler-awaits-whole-gpu:
  bad:
    python: |
      gpus = EksGpuNodePool("gpus", cluster_name="prod", instance_types=["p5.48xlarge"],
                            sharing={"mig": "1g.10gb", "mig_strategy": "mixed"},
                            labels={"k8s.amazonaws.com/accelerator": "nvidia-h100"})
      GpuOperatorRelease("gpu", pools=[gpus])
  good:
    python: |
      gpus = EksGpuNodePool("gpus", cluster_name="prod", instance_types=["p5.48xlarge"],
                            sharing={"mig": "1g.10gb", "mig_strategy": "mixed"})
      GpuOperatorRelease("gpu", pools=[gpus])

mig-layout-invalid:
  check: --platform kubeadm --gpu H100 --label nvidia.com/mig.config=halves
  bad:
    values: |
      migManager:
        config:
          create: true
          name: layouts
          data:
            config.yaml: |
              version: v1
              mig-configs:
                halves: [{devices: all, mig-enabled: true, mig-devices: {4g.40gb: 2}}]
  good:
    values: |
      migManager:
        config:
          create: true
          name: layouts
          data:
            config.yaml: |
              version: v1
              mig-configs:
                halves: [{devices: all, mig-enabled: true, mig-devices: {3g.40gb: 2}}]

sharing-has-no-effect:
  check: --platform kubeadm --gpu H100 --label nvidia.com/mig.config=all-1g.10gb
  bad:
    values: |
      mig: {strategy: mixed}
      devicePlugin:
        config:
          create: true
          name: sharing
          default: any
          data:
            any: "sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 4}]}}"
  good:
    values: |
      mig: {strategy: single}
      devicePlugin:
        config:
          create: true
          name: sharing
          default: any
          data:
            any: "sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 4}]}}"
