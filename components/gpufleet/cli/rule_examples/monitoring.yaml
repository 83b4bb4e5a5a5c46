# What watches the GPUs: Prometheus, and the monitoring agent of EKS.

alerts-not-selected:
  bad:
    story: >-
      The release has `alerts` and `service_monitor_labels={"release": "old"}`. The cluster's
      Prometheus selects `release: kube-prometheus-stack`.
  good:
    story: The release gives no labels, so gpufleet takes those that this Prometheus selects.

repair-replaces-healthy-nodes:
  bad:
    story: >-
      A pool has `node_repair=True`, and someone has installed the add-on
      `eks-node-monitoring-agent` with its default configuration.
  good:
    story: >-
      The add-on's configuration is `{"dcgmAgent": {"tolerations": [{"operator": "Exists"}]}}`. Or
      the cluster has no such add-on, and the release installs it.

node-repair-unchecked:
  bad:
    story: A new pool has `node_repair=True`, and `aws eks get-token` fails.
  good:
    story: That login works, or the pool's release has a `context` that does.
