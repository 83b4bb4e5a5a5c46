# Rules about a live cluster. Each example is a set of changes to clusters/healthy.yaml.

node-not-ready:
  bad:
    cluster: |
      Node/gpu-1:
        status:
          conditions: [{type: Ready, status: "False", message: container runtime is down}]
  good:
    cluster: |
      Node/gpu-1:
        status:
          conditions: [{type: Ready, status: "True"}]

operator-missing:
  note: The bad example is the cluster before the operator is installed.
  bad:
    cluster: |
      ClusterPolicy/cluster-policy: null
      Deployment/gpu-operator: null
      DaemonSet/*: null
      Pod/*: null
      Node/gpu-1:
        status: {allocatable: {nvidia.com/gpu: null}}
  good:
    cluster: "{}"

not-discovered:
  note: In the bad example, NFD's worker does not tolerate the node's taint.
  bad:
    cluster: |
      Node/gpu-1:
        metadata:
          labels: {feature.node.kubernetes.io/pci-10de.present: null}
        spec:
          taints: [{key: team, value: ml, effect: NoSchedule}]
        status: {allocatable: {nvidia.com/gpu: null}}
      Pod/*: null
  good:
    cluster: &tolerated |
      Node/gpu-1:
        spec:
          taints: [{key: team, value: ml, effect: NoSchedule}]
      ClusterPolicy/cluster-policy:
        spec: {daemonsets: {tolerations: [{operator: Exists}]}}
      DaemonSet/*:
        spec: {template: {spec: {tolerations: [{operator: Exists}]}}}

operand-not-scheduled:
  note: In the bad example, only NFD's worker tolerates the node's taint.
  bad:
    cluster: |
      Node/gpu-1:
        spec:
          taints: [{key: team, value: ml, effect: NoSchedule}]
        status: {allocatable: {nvidia.com/gpu: null}}
      DaemonSet/node-feature-discovery-worker:
        spec: {template: {spec: {tolerations: [{operator: Exists}]}}}
      Pod/nvidia-*: null
  good:
    cluster: *tolerated

refused-by-pod-security:
  bad:
    cluster: |
      Namespace/gpu-operator:
        metadata:
          labels: {pod-security.kubernetes.io/enforce: baseline}
      Pod/*: null
  good:
    cluster: |
      Namespace/gpu-operator:
        metadata:
          labels: {pod-security.kubernetes.io/enforce: privileged}

refused-by-quota:
  bad:
    cluster: |
      ResourceQuota/pods:
        spec: {hard: {pods: "5"}}
      Event/refusal:
        reason: FailedCreate
        involvedObject: {kind: DaemonSet, name: nvidia-device-plugin-daemonset}
        message: "exceeded quota: pods, requested: pods=1, used: pods=5, limited: pods=5"
      Pod/nvidia-device-plugin-daemonset-1: null
  good:
    cluster: |
      ResourceQuota/pods:
        spec: {hard: {pods: "100"}}

refused-by-admission:
  note: Once the namespace is exempt from the webhook, the driver's pod is created.
  bad:
    cluster: |
      Event/refusal:
        reason: FailedCreate
        involvedObject: {kind: DaemonSet, name: nvidia-driver-daemonset}
        message: admission webhook "validation.gatekeeper.sh" denied the request
      Pod/nvidia-driver-daemonset-1: null
  good:
    cluster: "{}"

driver-not-installed:
  note: The node is on GKE's Ubuntu, and the good example turns the operator's driver on.
  bad:
    cluster: |
      Node/gpu-1:
        metadata:
          labels: {cloud.google.com/gke-nodepool: gpus, gke-no-default-nvidia-gpu-device-plugin: "true"}
        status: {allocatable: {nvidia.com/gpu: null}}
      ClusterPolicy/cluster-policy:
        spec:
          driver: {enabled: false}
          toolkit: {env: [{name: RUNTIME_CONFIG_SOURCE, value: file}]}
      DaemonSet/nvidia-driver-daemonset: null
      Pod/nvidia-driver-daemonset-1: null
  good:
    cluster: |
      Node/gpu-1:
        metadata:
          labels: {cloud.google.com/gke-nodepool: gpus, gke-no-default-nvidia-gpu-device-plugin: "true"}
      ClusterPolicy/cluster-policy:
        spec:
          driver: {enabled: true}
          toolkit: {env: [{name: RUNTIME_CONFIG_SOURCE, value: file}]}

plugin-config-missing:
  bad:
    cluster: |
      ClusterPolicy/cluster-policy:
        spec: {devicePlugin: {config: {name: sharing, default: shared}}}
      Pod/nvidia-device-plugin-daemonset-1:
        status: {conditions: [{type: Ready, status: "False"}]}
  good:
    cluster: |
      ClusterPolicy/cluster-policy:
        spec: {devicePlugin: {config: {name: sharing, default: shared}}}
      ConfigMap/sharing:
        data:
          shared: |
            version: v1
            sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 4}]}}

operand-failing:
  bad:
    cluster: |
      Pod/nvidia-driver-daemonset-1:
        status:
          conditions: [{type: Ready, status: "False"}]
          containerStatuses: [{name: nvidia-driver-ctr, state: {waiting: {reason: CrashLoopBackOff}}}]
  good:
    cluster: |
      Pod/nvidia-driver-daemonset-1:
        status:
          conditions: [{type: Ready, status: "True"}]
          containerStatuses: [{name: nvidia-driver-ctr, state: {running: {}}}]

rollout-stalled:
  bad:
    cluster: |
      Node/gpu-1:
        metadata:
          labels: {nvidia.com/gpu-driver-upgrade-state: upgrade-failed}
        spec: {unschedulable: true}
      Pod/notebook:
        spec:
          nodeName: gpu-1
          containers: [{name: main, resources: {limits: {nvidia.com/gpu: "1"}}}]
          volumes: [{name: scratch, emptyDir: {}}]
  good:
    cluster: |
      Node/gpu-1:
        metadata:
          labels: {nvidia.com/gpu-driver-upgrade-state: upgrade-done}

mig-config-failed:
  bad:
    cluster: |
      Node/gpu-1:
        metadata:
          labels: {nvidia.com/mig.config: all-1g.10gb, nvidia.com/mig.config.state: failed}
  good:
    cluster: |
      Node/gpu-1:
        metadata:
          labels: {nvidia.com/mig.config: all-1g.10gb, nvidia.com/mig.config.state: success}
        status: {allocatable: {nvidia.com/gpu: "7"}}

gpus-not-advertised:
  bad:
    cluster: |
      Node/gpu-1:
        status: {allocatable: {nvidia.com/gpu: "0"}}
  good:
    cluster: |
      Node/gpu-1:
        status: {allocatable: {nvidia.com/gpu: "1"}}

gpus-missing:
  bad:
    cluster: |
      Node/gpu-1:
        status: {capacity: {nvidia.com/gpu: "8"}, allocatable: {nvidia.com/gpu: "1"}}
  good:
    cluster: |
      Node/gpu-1:
        status: {capacity: {nvidia.com/gpu: "8"}, allocatable: {nvidia.com/gpu: "8"}}

kubevirt-name-mismatch:
  bad:
    cluster: |
      ClusterPolicy/cluster-policy:
        spec: {sandboxWorkloads: {enabled: true, defaultWorkload: vm-passthrough}}
      Node/gpu-1:
        status: {allocatable: {nvidia.com/gpu: null, nvidia.com/AD102GL_L40S: "1"}}
      KubeVirt/kubevirt:
        spec:
          configuration:
            permittedHostDevices:
              pciHostDevices:
                - {pciVendorSelector: "10DE:26B9", resourceName: nvidia.com/L40S, externalResourceProvider: true}
  good:
    cluster: |
      ClusterPolicy/cluster-policy:
        spec: {sandboxWorkloads: {enabled: true, defaultWorkload: vm-passthrough}}
      Node/gpu-1:
        status: {allocatable: {nvidia.com/gpu: null, nvidia.com/AD102GL_L40S: "1"}}
      KubeVirt/kubevirt:
        spec:
          configuration:
            permittedHostDevices:
              pciHostDevices:
                - {pciVendorSelector: "10DE:26B9", resourceName: nvidia.com/AD102GL_L40S, externalResourceProvider: true}

operator-not-running:
  bad:
    cluster: |
      Deployment/gpu-operator:
        status:
          availableReplicas: 0
          conditions: [{type: ReplicaFailure, status: "True", message: insufficient quota to match these scopes}]
  good:
    cluster: |
      Deployment/gpu-operator:
        status: {availableReplicas: 1}

extra-cluster-policy:
  bad:
    cluster: |
      ClusterPolicy/second:
        status: {state: ignored}
  good:
    cluster: "{}"

operator-reports-error:
  bad:
    cluster: |
      ClusterPolicy/cluster-policy:
        spec: {driver: {secretEnv: driver-env}}
        status:
          conditions: [{type: Error, status: "True", message: secret "driver-env" not found}]
  good:
    cluster: |
      Secret/driver-env: {}
      ClusterPolicy/cluster-policy:
        spec: {driver: {secretEnv: driver-env}}
        status:
          conditions: [{type: Error, status: "False"}]

view-incomplete:
  cluster: "{}"
  bad:
    forbidden: events
  good: {}

gpu-pod-pending:
  bad:
    cluster: |
      Pod/train:
        spec:
          nodeSelector: {gpufleet.io/pool: burst}
          containers: [{resources: {limits: {nvidia.com/gpu: "1"}}}]
        status:
          conditions: [{type: PodScheduled, status: "False", reason: Unschedulable}]
  good:
    cluster: "{}"

empty-pool-without-autoscaler:
  bad:
    cluster: |
      Namespace/gpu-operator:
        metadata:
          annotations: {gpufleet.io/pools: '{"burst": {"from_zero": true}}'}
  good:
    cluster: "{}"
