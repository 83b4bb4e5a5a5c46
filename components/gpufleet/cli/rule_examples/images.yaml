# Whether each image that the values name can be pulled.

driver-image-unpublished:
  check: --platform kubeadm --os 'ubuntu 24.04'
  bad:
    values: |
      driver: {version: 535.183.06}
  good:
    values: &driver-580 |
      driver: {version: 580.173.02}

precompiled-image-unpublished:
  values: |
    driver: {usePrecompiled: true, version: "580"}
  bad:
    check: --platform kubeadm --os 'ubuntu 24.04' --kernel 6.8.0-50-lowlatency
  good:
    check: --platform kubeadm --os 'ubuntu 24.04' --kernel 6.8.0-50-generic

sidecar-image-unpublished:
  values: |
    gdrcopy: {enabled: true}
  bad:
    check: --platform kubeadm --os 'rocky 9.6'
  good:
    check: --platform kubeadm --os 'ubuntu 24.04'

module-unfit-for-kernel:
  check: --platform kubeadm --kernel 6.17.0-14-generic
  bad:
    values: |
      driver: {version: 570.133.20}
  good:
    values: *driver-580

image-malformed:
  check: --platform kubeadm
  bad:
    values: |
      devicePlugin: {repository: "https://mirror.example/nvidia"}
  good:
    values: |
      devicePlugin: {repository: mirror.example/nvidia}

image-unpublished:
  check: --platform kubeadm
  bad:
    values: |
      validator: {repository: nvcr.io/nvidia/cloud-native, image: gpu-operator-validator}
  good:
    values: |
      validator: {repository: nvcr.io/nvidia, image: gpu-operator}

image-out-of-reach:
  check: --platform kubeadm
  bad:
    values: |
      driver: {repository: nvcr.io/nvidia/vgpu, image: vgpu-guest-driver-6, version: 580.95.05}
  good:
    values: |
      driver:
        repository: nvcr.io/nvidia/vgpu
        image: vgpu-guest-driver-6
        version: 580.95.05
        imagePullSecrets: [ngc]
        licensingConfig: {secretName: licence}

images-mismatched:
  check: --platform kubeadm --chart-version v26.7.0
  bad:
    values: |
      operator: {version: v25.10.1}
  good:
    values: |
      operator: {version: v26.7.0}
