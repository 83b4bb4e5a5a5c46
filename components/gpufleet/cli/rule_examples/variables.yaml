# The operands' environment variables, and settings that nothing reads.

variable-not-read:
  check: --platform kubeadm
  bad:
    values: |
      validator:
        env: [{name: DISABLE_DEV_CHAR_SYMLINK_CREATION, value: "true"}]
  good:
    values: |
      validator:
        driver:
          env: [{name: DISABLE_DEV_CHAR_SYMLINK_CREATION, value: "true"}]

variable-invalid:
  check: --platform kubeadm
  bad:
    values: |
      devicePlugin:
        env: [{name: DEVICE_ID_STRATEGY, value: name}]
  good:
    values: |
      devicePlugin:
        env: [{name: DEVICE_ID_STRATEGY, value: index}]

variable-overridden:
  check: --platform kubeadm
  bad:
    values: |
      toolkit:
        env: [{name: CONTAINERD_SET_AS_DEFAULT, value: "true"}]
  good:
    values: |
      toolkit:
        env: [{name: NVIDIA_RUNTIME_SET_AS_DEFAULT, value: "true"}]

variable-conflict:
  check: --platform kubeadm
  bad:
    values: |
      devicePlugin:
        env: [{name: MIG_STRATEGY, value: mixed}]
  good:
    values: |
      mig: {strategy: mixed}

device-list-strategy-unfit:
  check: --platform kubeadm
  bad:
    values: |
      devicePlugin:
        env: [{name: DEVICE_LIST_STRATEGY, value: envvar}]
  good:
    values: |
      devicePlugin:
        env: [{name: DEVICE_LIST_STRATEGY, value: "cdi-cri,cdi-annotations,envvar"}]

validation-cannot-pass:
  check: --platform kubeadm --gpu V100
  bad:
    values: |
      driver: {version: 580.173.02}
  good:
    values: |
      driver: {version: 580.173.02}
      validator:
        cuda:
          env: [{name: WITH_WORKLOAD, value: "false"}]

exporter-metrics-unread:
  check: --platform kubeadm
  bad:
    values: |
      dcgmExporter:
        config: {name: metrics, data: "DCGM_FI_DEV_GPU_UTIL, gauge, Utilisation."}
  good:
    values: |
      dcgmExporter:
        config: {name: metrics, create: true, data: "DCGM_FI_DEV_GPU_UTIL, gauge, Utilisation."}

exporter-setting-unfit:
  check: --platform kubeadm
  bad:
    values: |
      dcgmExporter:
        env: [{name: DCGM_REMOTE_HOSTENGINE_INFO, value: "nvidia-dcgm:5555"}]
  good:
    values: |
      dcgm: {enabled: true}

setting-has-no-effect:
  check: --platform kubeadm
  bad:
    values: |
      sandboxWorkloads: {defaultWorkload: vm-passthrough}
  good:
    values: |
      sandboxWorkloads: {enabled: true, defaultWorkload: vm-passthrough}
