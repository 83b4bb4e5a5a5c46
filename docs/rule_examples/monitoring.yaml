# What watches the GPUs: Prometheus, and the monitoring agent of EKS.

alerts-not-selected:
  bad:
    story: >-
      The release has `alerts` and `service_monitor_labels={"release": "old"}`. The cluster's
      Prometheus selects `release: kube-prometheus-stack`.
  good:
    story: The release gives no labels, so gpufleet takes those that this Prometheus selects.
