# Spot GPU node pools on an existing GKE Standard cluster. Needs Google credentials and the
# `gke-gcloud-auth-plugin` command. Every setting is in docs/reference/components.md.
config:
  gcp:project: my-project

  gpufleet:program: gcp-spot
  gpufleet:cluster_name: my-cluster
  # The cluster's region or zone.
  gpufleet:location: us-central1

  gpufleet:pools:
    inference:
      # One L4. G2, G4, A2, A3 and A4 machines come with their GPUs; N1 needs a gpu_type.
      machine_type: g2-standard-4
      # Zones that offer this GPU.
      zones: [us-central1-a, us-central1-b]
      # Spot, from 0 to 4 nodes, on Ubuntu, unless you say otherwise:
      # spot: false
      # max_size: 8
      # image: cos

  # gpufleet:operator:
  #   existing_nfd: true
