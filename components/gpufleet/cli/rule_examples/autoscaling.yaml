# Rules about the cluster autoscaler on EKS.

no-autoscaler:
  bad:
    story: An EKS pool has no `min_size`, and neither the program nor the cluster has an autoscaler.
  good:
    story: The program gives the pool to an `EksClusterAutoscaler`.

second-autoscaler:
  bad:
    story: >-
      The cluster's own autoscaler discovers every managed node group, and the program adds an
      `EksClusterAutoscaler`.
  good:
    story: The cluster's own autoscaler names its groups with `--nodes`.

autoscaler-unchecked:
  bad:
    story: An `EksClusterAutoscaler` is added while the cluster's API server cannot be reached.
  good:
    story: The update runs from a network that reaches the API server.

autoscaler-version:
  bad:
    story: The cluster runs Kubernetes 1.27.
  good:
    story: The cluster runs Kubernetes 1.34.
