# The chart's keys, the combinations that it refuses, and its versions.

repeated-key:
  check: --platform kubeadm
  bad:
    values: |
      driver: {version: 595.91.07}
      driver: {kernelModuleType: open}
  good:
    values: |
      driver: {version: 595.91.07, kernelModuleType: open}

values-not-read:
  check: --platform kubeadm
  values: |
    apiVersion: argoproj.io/v1alpha1
    kind: Application
    spec:
      source:
        chart: gpu-operator
        helm: {valueFiles: [prod.yaml]}
  bad: {}
  good:
    earlier_files:
      prod.yaml: |
        driver: {version: 595.91.07}

passed-over:
  check: --platform kubeadm
  bad:
    values: |
      apiVersion: helm.toolkit.fluxcd.io/v2
      kind: HelmRelease
      spec:
        chart: {spec: {chart: gpu-operator}}
        postRenderers:
          - kustomize:
              patches:
                - target: {kind: ClusterPolicy}
                  patch: '[{op: add, path: /spec/driver/version, value: 595.91.07}]'
  good:
    values: |
      apiVersion: helm.toolkit.fluxcd.io/v2
      kind: HelmRelease
      spec:
        chart: {spec: {chart: gpu-operator}}
        values:
          driver: {version: 595.91.07}

not-operator-values:
  check: --platform kubeadm
  bad:
    values: |
      gpu_operator_driver_version: 595.91.07
  good:
    values: |
      driver: {version: 595.91.07}

ignored-key:
  check: --platform kubeadm
  bad:
    values: |
      driver: {useOpenKernelModules: true}
  good:
    values: |
      driver: {kernelModuleType: open}

unknown-key:
  check: --platform kubeadm
  bad:
    values: |
      dcgmExporter: {enable: false}
  good:
    values: |
      dcgmExporter: {enabled: false}

invalid-value:
  check: --platform kubeadm
  bad:
    values: |
      mig: {strategy: Mixed}
  good:
    values: |
      mig: {strategy: mixed}

gpu-cluster-conflict:
  check: --platform kubeadm
  bad:
    values: |
      gpuCluster: {deployCR: true}
  good:
    values: |
      gpuCluster: {deployCR: true}
      clusterPolicy: {deployCR: false}
      driver:
        nvidiaDriverCRD: {enabled: true}

image-incomplete:
  check: --platform kubeadm --os 'ubuntu 22.04'
  bad:
    values: |
      sandboxWorkloads: {enabled: true, defaultWorkload: vm-vgpu}
      vgpuManager: {enabled: true, repository: registry.example.com/nvidia}
  good:
    values: |
      sandboxWorkloads: {enabled: true, defaultWorkload: vm-vgpu}
      vgpuManager: {enabled: true, repository: registry.example.com/nvidia, version: 580.95.02}

image-too-old:
  check: --platform kubeadm
  bad:
    values: |
      driver:
        manager: {repository: mirror.example.com/nvidia/cloud-native, version: v0.1.0}
  good:
    values: |
      driver:
        manager: {repository: mirror.example.com/nvidia/cloud-native}

openshift-mismatch:
  check: --platform kubeadm
  bad:
    values: |
      platform: {openshift: true}
  good:
    values: |
      platform: {openshift: false}

service-monitor-at-risk:
  check: --platform kubeadm
  bad:
    values: |
      dcgmExporter:
        serviceMonitor: {enabled: true, interval: 15s, scrapeTimeout: 30s}
  good:
    values: |
      dcgmExporter:
        serviceMonitor: {enabled: true, interval: 15s, scrapeTimeout: 10s}

unknown-chart-version:
  values: |
    driver: {version: 580.173.02}
  bad:
    check: --platform kubeadm --chart-version v24.9.2
  good:
    check: --platform kubeadm --chart-version v26.3.3

chart-out-of-support:
  values: |
    driver: {version: 580.173.02}
  bad:
    check: --platform kubeadm --chart-version v25.10.1
  good:
    check: --platform kubeadm --chart-version v26.3.3

driver-out-of-support:
  check: --platform kubeadm
  bad:
    values: |
      driver: {version: 570.211.01}
  good:
    values: |
      driver: {version: 580.173.02}

security-bulletin:
  check: --platform kubeadm
  bad:
    values: |
      driver: {version: 580.105.08}
  good:
    values: |
      driver: {version: 580.173.02}

talos-too-old:
  values: &talos |
    driver: {enabled: false}
    toolkit: {enabled: false}
    hostPaths: {driverInstallDir: /usr/local}
  bad:
    check: --platform talos --os "talos v1.12"
  good:
    check: --platform talos --os "talos v1.13"

chart-too-old-for-talos:
  values: *talos
  bad:
    check: --platform talos --chart-version v26.3.0
  good:
    check: --platform talos --chart-version v26.3.3

kubernetes-unsupported:
  note: The cluster runs chart 26.7.
  bad:
    cluster: |
      Node/gpu-1:
        status: {nodeInfo: {kubeletVersion: v1.31.4}}
  good:
    cluster: |
      Node/gpu-1:
        status: {nodeInfo: {kubeletVersion: v1.33.5}}

known-issue:
  values: |
    driver: {version: 580.173.02}
    dcgmExporter: {serviceMonitor: {enabled: false}}
  bad:
    check: --platform kubeadm --chart-version v25.10.0
  good:
    check: --platform kubeadm --chart-version v26.3.3

dra-gates-conflict:
  check: --platform kubeadm
  bad:
    values: |
      clusterPolicy: {deployCR: false}
      gpuCluster: {deployCR: true}
      driver: {nvidiaDriverCRD: {enabled: true}}
      draDriver: {featureGates: {DynamicMIG: true, MPSSupport: true}}
  good:
    values: |
      clusterPolicy: {deployCR: false}
      gpuCluster: {deployCR: true}
      driver: {nvidiaDriverCRD: {enabled: true}}
      draDriver: {featureGates: {DynamicMIG: true}}

dra-unfit-for-cluster:
  values: |
    clusterPolicy: {deployCR: false}
    gpuCluster: {deployCR: true}
    driver: {nvidiaDriverCRD: {enabled: true}}
  bad:
    check: --platform kubeadm --kubernetes 1.31
  good:
    check: --platform kubeadm --kubernetes 1.35
