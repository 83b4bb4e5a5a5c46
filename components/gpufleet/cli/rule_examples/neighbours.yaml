# Other software in the same files, and a credential that another setting leaves out.

second-device-plugin:
  check: --platform kubeadm --label gpu=on
  earlier_files:
    hami.yaml: |
      apiVersion: helm.cattle.io/v1
      kind: HelmChart
      metadata: {name: hami}
      spec: {chart: hami}
  bad:
    values: |
      devicePlugin: {enabled: true}
  good:
    values: |
      devicePlugin: {enabled: false}

gpus-offered-twice:
  check: --platform kubeadm
  earlier_files:
    volcano.yaml: |
      apiVersion: helm.cattle.io/v1
      kind: HelmChart
      metadata: {name: vgpu}
      spec: {chart: volcano-vgpu-device-plugin}
  bad:
    values: |
      devicePlugin: {enabled: true}
  good:
    values: |
      devicePlugin: {enabled: false}

monitor-not-selected:
  check: --platform kubeadm
  earlier_files:
    prometheus.yaml: |
      apiVersion: helm.cattle.io/v1
      kind: HelmChart
      metadata: {name: metrics}
      spec: {chart: kube-prometheus-stack}
  bad:
    values: |
      dcgmExporter:
        serviceMonitor: {enabled: true}
  good:
    values: |
      dcgmExporter:
        serviceMonitor:
          enabled: true
          additionalLabels: {release: metrics}

license-token-not-mounted:
  check: --platform kubeadm
  bad:
    values: |
      driver:
        repository: registry.example.com/vgpu
        licensingConfig: {secretName: licence, nlsEnabled: false}
  good:
    values: |
      driver:
        repository: registry.example.com/vgpu
        licensingConfig: {secretName: licence}
