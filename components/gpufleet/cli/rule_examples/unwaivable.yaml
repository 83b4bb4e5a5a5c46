invalid-setting:
  bad:
    python: |
      train = Pool("train", "kubeadm", min_size=4, max_size=2)
      GpuOperatorRelease("gpu", context="prod", pools=[train])
  good:
    python: |
      train = Pool("train", "kubeadm", min_size=2, max_size=4)
      GpuOperatorRelease("gpu", context="prod", pools=[train])

unknown-setting:
  bad:
    python: |
      train = Pool("train", "kubeadm", taint=["ml:NoSchedule"])
      GpuOperatorRelease("gpu", context="prod", pools=[train])
  good:
    python: |
      train = Pool("train", "kubeadm", taints=["ml:NoSchedule"])
      GpuOperatorRelease("gpu", context="prod", pools=[train])

cannot-run:
  bad:
    check: --platform kubeadm
    values: |
      driver: {enabled: true
  good:
    check: --platform kubeadm
    values: |
      driver: {enabled: true}

migration-gate:
  bad:
    story: The stage is set to `drain` while the new pool's nodes offer no GPUs.
  good:
    story: The stage is set to `drain` once the new pool has room for the old pool's GPU pods.

cuda-check-failed:
  bad:
    story: A node offers its GPU, but the CUDA sample on it exits with an error.
  good:
    story: The sample passes on each pool.
