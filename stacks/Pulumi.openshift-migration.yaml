# Moves GPU work from RHEL 8 to RHCOS on Red Hat OpenShift on IBM Cloud. See docs/features/migration.md.
# The API key comes from IBMCLOUD_API_KEY.
config:
  gpufleet:program: openshift

  # Advance by one, then run `pulumi up`: start, prepare, handover, drain, finish.
  gpufleet:stage: start

  gpufleet:migration:
    old: rhel
    new: rhcos
    control_plane_version: "4.18"

  # The cluster, as a context of your usual kubeconfig. The current context is never assumed.
  gpufleet:context: my-cluster

  gpufleet:ibm:
    cluster_name: my-cluster
    vpc_id: r006-00000000-0000-0000-0000-000000000000

  # The operator and its ClusterPolicy are there already, and stay as they are.
  gpufleet:operator:
    existing_policy: true

  # The pool that you have. To have `finish` delete it too, list it under pools with `adopt`.
  gpufleet:existing_pools:
    rhel:
      os: rhel 8
      gpu: L4
      node_selector: {ibm-cloud.kubernetes.io/worker-pool-name: gpu-rhel}

  # Created at `prepare`. Pods that move to it must tolerate nvidia.com/gpu:NoSchedule.
  gpufleet:pools:
    rhcos:
      flavor: gx3.16x80.l4
      zones: {us-south-1: 0717-00000000-0000-0000-0000-000000000000}
      size_per_zone: 2
