wrong-kubelet-root:
  check: --platform k0s
  bad:
    values: |
      cdi: {nriPluginEnabled: true}
  good:
    values: |
      cdi: {nriPluginEnabled: true}
      hostPaths: {kubeletRootDir: /var/lib/k0s/kubelet}

wrong-runtime-program:
  note: The bad example was copied from a k0s cluster.
  check: --platform rke2
  bad:
    values: |
      toolkit:
        env:
          - {name: CONTAINERD_SOCKET, value: /run/k3s/containerd/containerd.sock}
          - {name: RUNTIME_EXECUTABLE_PATH, value: /var/lib/k0s/bin/containerd}
  good:
    values: |
      toolkit:
        env:
          - {name: CONTAINERD_SOCKET, value: /run/k3s/containerd/containerd.sock}
          - {name: RUNTIME_EXECUTABLE_PATH, value: /var/lib/rancher/rke2/bin/containerd}

controller-blocked-by-taint:
  check: --platform kubeadm --label role=gpu --taint nvidia.com/gpu=present:NoSchedule
  bad:
    values: |
      operator:
        nodeSelector: {role: gpu}
  good:
    values: |
      operator:
        nodeSelector: {role: gpu}
        tolerations:
          - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
