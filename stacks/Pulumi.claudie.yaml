# A new cluster built by Claudie, with the GPU Operator on it. Needs a management cluster that
# runs Claudie. docs/platforms/claudie.md has AWS and Exoscale examples, and docs/reference/components.md every setting.
config:
  gpufleet:program: claudie
  gpufleet:cluster_name: gpu-cluster

  # The management cluster, as a context of your usual kubeconfig.
  gpufleet:context: admin@management

  gpufleet:claudie:
    claudie_version: v0.16.0
    kubernetes_version: v1.34.0
    providers:
      gcp-1:
        type: gcp
        # A Secret that exists. Or replace it with `credentials`, set with
        # `pulumi config set --secret --path claudie.providers.gcp-1.credentials.credentials`.
        secret: {name: gcp-secret, namespace: secrets}
        # credentials: {gcpproject: my-project}
    control_pools:
      control:
        provider: gcp-1
        region: us-central1
        zone: us-central1-a
        server_type: e2-medium
        image: ubuntu-2404-noble-amd64-v20251001
        count: 1

  # GPU pools. A name has at most 14 characters.
  gpufleet:pools:
    spot-gpu:
      provider: gcp-1
      region: us-central1
      zone: us-central1-a
      server_type: n1-standard-4
      image: ubuntu-2404-noble-amd64-v20251001
      gpu_type: nvidia-tesla-t4
      spot: true
      count: 1
      # In place of count, if you pay for Claudie's autoscaler:
      # max_size: 4
