# A cluster with one working GPU node, reduced to the fields that `doctor` reads.
# Each key is an object's kind and name. Every object was created long ago, and those that have a
# namespace are in gpu-operator.
Node/gpu-1:
  metadata:
    labels:
      gpufleet.io/pool: gpus
      feature.node.kubernetes.io/pci-10de.present: "true"
  status:
    allocatable: {nvidia.com/gpu: "1"}
    conditions: [{type: Ready, status: "True"}]
    nodeInfo:
      osImage: Ubuntu 24.04.3 LTS
      kubeletVersion: v1.34.1
      containerRuntimeVersion: containerd://2.1.4

Namespace/gpu-operator:
  metadata:
    labels: {pod-security.kubernetes.io/enforce: privileged}

Deployment/gpu-operator:
  status: {availableReplicas: 1}

ClusterPolicy/cluster-policy:
  metadata:
    labels: {app.kubernetes.io/version: v26.7.0}
  spec:
    driver: {version: 595.91.07}
  status: {state: ready, namespace: gpu-operator}

DaemonSet/node-feature-discovery-worker:
  spec:
    template:
      spec:
        tolerations: &tolerations [{key: nvidia.com/gpu, operator: Exists}]
DaemonSet/nvidia-driver-daemonset: &operand
  spec:
    template:
      spec:
        nodeSelector: {feature.node.kubernetes.io/pci-10de.present: "true"}
        tolerations: *tolerations
DaemonSet/nvidia-container-toolkit-daemonset: *operand
DaemonSet/nvidia-operator-validator: *operand
DaemonSet/nvidia-device-plugin-daemonset: *operand

Pod/node-feature-discovery-worker-1: &running
  spec: {nodeName: gpu-1}
  status:
    conditions: [{type: Ready, status: "True"}]
Pod/nvidia-driver-daemonset-1: *running
Pod/nvidia-container-toolkit-daemonset-1: *running
Pod/nvidia-operator-validator-1: *running
Pod/nvidia-device-plugin-daemonset-1: *running
