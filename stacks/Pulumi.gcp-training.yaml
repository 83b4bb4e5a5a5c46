# A node pool for multi-node training on an existing GKE Standard cluster with Dataplane V2. Needs
# Google credentials and the `gke-gcloud-auth-plugin` command. docs/features/training.md explains it, and
# every setting is in docs/reference/components.md.
config:
  gcp:project: my-project

  gpufleet:program: gcp-spot
  gpufleet:cluster_name: my-cluster
  # The cluster's region or zone.
  gpufleet:location: us-central1

  gpufleet:pools:
    train:
      machine_type: a3-ultragpu-8g
      max_size: 16
      # The reservation's zone.
      zones: [us-central1-b]
      reservation: my-reservation
      # Or, in place of a reservation:
      # flex_start: true
      rdma: true
      # GKE's own driver and device plugin, with the operator adding the rest:
      # gke_driver: default
      # Running GPU pods are protected by default. This also guards against destroy:
      # protect_workloads: true
