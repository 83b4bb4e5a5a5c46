# Other software in the same files, and a credential that another setting leaves out.

second-device-plugin:
  note: HAMi serves the nodes that are labelled `gpu=on`, unless it is given another selector.
  check: --platform kubeadm --label gpu=on
  bad:
    values: |
      devicePlugin: {enabled: true}
      ---
      apiVersion: helm.cattle.io/v1
      kind: HelmChart
      metadata: {name: hami}
      spec: {chart: hami}
  good:
    values: |
      devicePlugin: {enabled: true}
      ---
      apiVersion: helm.cattle.io/v1
      kind: HelmChart
      metadata: {name: hami}
      spec:
        chart: hami
        valuesContent: |
          devicePlugin:
            nvidiaNodeSelector: {gpu: shared}

gpus-offered-twice:
  check: --platform kubeadm
  bad:
    values: |
      devicePlugin: {enabled: true}
      ---
      apiVersion: helm.cattle.io/v1
      kind: HelmChart
      metadata: {name: dra}
      spec:
        chart: nvidia-dra-driver-gpu
        valuesContent: |
          gpuResourcesEnabledOverride: true
  good:
    values: |
      devicePlugin: {enabled: true}
      ---
      apiVersion: helm.cattle.io/v1
      kind: HelmChart
      metadata: {name: dra}
      spec:
        chart: nvidia-dra-driver-gpu
        valuesContent: |
          resources: {gpus: {enabled: false}}

monitor-not-selected:
  check: --platform kubeadm
  bad:
    values: |
      dcgmExporter:
        serviceMonitor: {enabled: true}
      ---
      apiVersion: helm.cattle.io/v1
      kind: HelmChart
      metadata: {name: metrics}
      spec: {chart: kube-prometheus-stack}
  good:
    values: |
      dcgmExporter:
        serviceMonitor:
          enabled: true
          additionalLabels: {release: metrics}
      ---
      apiVersion: helm.cattle.io/v1
      kind: HelmChart
      metadata: {name: metrics}
      spec: {chart: kube-prometheus-stack}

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
