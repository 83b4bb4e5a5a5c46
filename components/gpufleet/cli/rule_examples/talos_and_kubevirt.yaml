unknown-talos-version:
  values: |
    driver: {enabled: false}
    toolkit: {enabled: false}
    hostPaths: {driverInstallDir: /usr/local}
  bad:
    check: --platform talos --os "talos v1.15"
  good:
    check: --platform talos --os "talos v1.14"

base-format-unstated:
  deployed: |
    TalosGpuPatches("gpus", talos_version="v1.13.7", gpu="L4")
  bad:
    python: |
      TalosGpuPatches("gpus", talos_version="v1.14.0", gpu="L4")
  good:
    python: |
      TalosGpuPatches("gpus", talos_version="v1.14.0", gpu="L4", base_format="v1alpha1")

kubevirt-missing:
  bad:
    story: A program with a KubevirtPassthrough is previewed on a cluster that has no KubeVirt.
  good:
    story: The program installs KubeVirt too, and the KubevirtPassthrough has that in `depends_on`.
