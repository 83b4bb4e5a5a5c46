# A GPU worker pool on Red Hat OpenShift on IBM Cloud, and the operator through OLM.
# See docs/platforms/openshift.md and docs/platforms/openshift.md. The API key comes from IBMCLOUD_API_KEY.
config:
  gpufleet:program: openshift

  # The cluster, as a context of your usual kubeconfig. The current context is never assumed.
  gpufleet:context: my-cluster

  gpufleet:ibm:
    cluster_name: my-cluster
    vpc_id: r006-00000000-0000-0000-0000-000000000000

  gpufleet:pools:
    l4:
      flavor: gx3.16x80.l4
      # Each zone, with its subnet.
      zones: {us-south-1: 0717-00000000-0000-0000-0000-000000000000}
      size_per_zone: 1

  # On any other OpenShift, drop ibm and pools, and describe the nodes:
  # gpufleet:existing_pools:
  #   gpu: {gpu: A100-80GB, node_selector: {node-role.kubernetes.io/gpu: ""}}
