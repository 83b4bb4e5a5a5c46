# Rules about quotas for teams.

kueue-missing:
  bad:
    story: A program with `GpuQuotas` is previewed against a cluster that has no Kueue.
  good:
    story: Kueue is installed first.

pools-not-told-apart:
  bad:
    python: |
      size = {"gpu": "L4", "gpu_count": 1, "max_size": 4}
      old = Pool("old", "kubeadm", node_selector={"rack": "a"}, **size)
      new = Pool("new", "kubeadm", node_selector={"group": "new"}, **size)
      GpuQuotas("quotas", pools=[old, new], teams={"ml": {"share": 1}}, context="prod")
  good:
    python: |
      size = {"gpu": "L4", "gpu_count": 1, "max_size": 4}
      old = Pool("old", "kubeadm", node_selector={"group": "old"}, **size)
      new = Pool("new", "kubeadm", node_selector={"group": "new"}, **size)
      GpuQuotas("quotas", pools=[old, new], teams={"ml": {"share": 1}}, context="prod")

claims-not-queued:
  bad:
    python: |
      train = Pool("train", "gke-cos", gpu="H200", gpu_count=8, max_size=4, rdma_count=8)
      GpuQuotas("quotas", pools=[train], teams={"ml": {"share": 1}}, context="prod")
  good:
    python: |
      train = Pool("train", "gke-cos", gpu="H200", gpu_count=8, max_size=4, rdma_count=8)
      mapped = {"other_resources": ["example.com/rdma"], "waive": ["claims-not-queued"]}
      GpuQuotas("quotas", pools=[train], teams={"ml": {"share": 1}}, context="prod", **mapped)
