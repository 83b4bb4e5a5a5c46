# More mistakes behind public bug reports. Model-labelled from parts of each thread; none was reproduced on a GPU,
# and one was moved to a stand-in platform. `extra_documents` are added to the values' file, so that the mistake can be
# seen there. A `program` follows `import gpufleet as g`, and must have its `right_outcome`.
- id: service-monitor-not-selected
  url: https://github.com/NVIDIA/gpu-operator/issues/363
  platform: kubeadm
  kind: values
  cause: Prometheus selects monitors by a release label, and the exporter's had none.
  key: dcgmExporter.serviceMonitor
  extra_documents:
  - apiVersion: monitoring.coreos.com/v1
    kind: Prometheus
    metadata: {name: main, namespace: monitoring}
    spec:
      serviceMonitorNamespaceSelector: {}
      serviceMonitorSelector:
        matchLabels: {release: metrics}
  bad_values:
    dcgmExporter:
      serviceMonitor: {enabled: true}
  good_values:
    dcgmExporter:
      serviceMonitor:
        enabled: true
        additionalLabels: {release: metrics}
- id: kubelet-root-moved
  url: https://github.com/NVIDIA/gpu-operator/issues/1358
  platform: k0s
  kind: values
  cause: The kubelet's root folder is not the usual one, and the exporter looked for its socket in the usual place.
  key: hostPaths.kubeletRootDir
  bad_values:
    toolkit:
      env:
      - {name: CONTAINERD_CONFIG, value: /run/k0s/containerd-cri.toml}
      - {name: RUNTIME_DROP_IN_CONFIG, value: /etc/k0s/containerd.d/nvidia.toml}
      - {name: CONTAINERD_SOCKET, value: /run/k0s/containerd.sock}
      - {name: RUNTIME_EXECUTABLE_PATH, value: /var/lib/k0s/bin/containerd}
  good_values:
    toolkit:
      env:
      - {name: CONTAINERD_CONFIG, value: /run/k0s/containerd-cri.toml}
      - {name: RUNTIME_DROP_IN_CONFIG, value: /etc/k0s/containerd.d/nvidia.toml}
      - {name: CONTAINERD_SOCKET, value: /run/k0s/containerd.sock}
      - {name: RUNTIME_EXECUTABLE_PATH, value: /var/lib/k0s/bin/containerd}
    hostPaths: {kubeletRootDir: /var/lib/k0s/kubelet}
- id: okd-driver-left-on
  url: https://github.com/NVIDIA/gpu-operator/issues/1533
  platform: openshift
  kind: values
  os: scos 4.18
  cause: The chart's defaults were used, and no driver image is published for CentOS Stream CoreOS.
  key: driver
  bad_values:
    platform: {openshift: true}
  good_values:
    platform: {openshift: true}
    driver: {repository: registry.example.com/okd, version: 580.173.02}
- id: plugin-left-on-beside-hami
  url: https://github.com/Project-HAMi/HAMi/issues/829
  platform: k3s
  kind: values
  cause: The operator's device plugin and HAMi's both register nvidia.com/gpu, and the later one wins.
  key: devicePlugin.enabled
  labels: [gpu=on]
  extra_documents:
  - apiVersion: helm.cattle.io/v1
    kind: HelmChart
    metadata: {name: hami, namespace: kube-system}
    spec: {chart: hami, repo: 'https://charts.example.com/hami'}
  bad_values:
    toolkit:
      env:
      - {name: CONTAINERD_SOCKET, value: /run/k3s/containerd/containerd.sock}
      - {name: CONTAINERD_CONFIG, value: /var/lib/rancher/k3s/agent/etc/containerd/config.toml}
  good_values:
    toolkit:
      env:
      - {name: CONTAINERD_SOCKET, value: /run/k3s/containerd/containerd.sock}
      - {name: CONTAINERD_CONFIG, value: /var/lib/rancher/k3s/agent/etc/containerd/config.toml}
    devicePlugin: {enabled: false}
- id: gke-nobody-installs-driver
  url: https://github.com/GoogleCloudPlatform/container-engine-accelerators/issues/407
  platform: gke-cos
  kind: program
  cause: GKE's driver installation was off for the pool, and nothing else installed one.
  note: There the pool was made by node auto-provisioning. Here it is a pool with no release.
  right_outcome: GKE installs its driver, or a warning says that nothing in the program will.
  bad_program: |
    g.GcpSpotGpuPool("gpus", cluster_name="demo", location="us-central1", machine_type="g2-standard-8", zones=["us-central1-a"], image="cos")
- id: kubevirt-efi-large-card
  url: https://github.com/kubevirt/kubevirt/issues/11093
  platform: kubeadm
  kind: program
  cause: The firmware's 64-bit PCI window is too small for the card. Harvester's maintainer names the host's CPU model as
    the cure.
  right_outcome: The VM snippet for a large card widens the window, as by the CPU model, or a note says to.
  bad_program: |
    import pulumi
    pool = g.Pool("vms", "kubeadm", gpu="A30", workload="vm-passthrough")
    g.GpuOperatorRelease("gpu", pools=[pool], context="demo")
    virt = g.KubevirtPassthrough("virt", pools=[pool], kubevirt_version="v1.9.0", context="demo")
    pulumi.export("vm", virt.vm_snippets["vms"])
