# Rules about a live cluster's GPU metrics and EKS's agent. Each example changes clusters/healthy.yaml.

node-marked-broken:
  bad:
    cluster: |
      Node/gpu-1:
        status:
          conditions:
          - {type: Ready, status: "True"}
          - {type: AcceleratedHardwareReady, status: "False", reason: NvidiaXID79Error}
  good:
    cluster: |
      Node/gpu-1:
        status:
          conditions:
          - {type: Ready, status: "True"}
          - {type: AcceleratedHardwareReady, status: "True"}

exporter-missing:
  bad:
    cluster: |
      ClusterPolicy/cluster-policy:
        spec: {dcgmExporter: {enabled: false}}
      Prometheus/main:
        spec: {podMonitorSelector: {}}
      PodMonitor/dcgm:
        spec: {selector: {matchLabels: {app: nvidia-dcgm-exporter}}}
  good:
    cluster: |
      ClusterPolicy/cluster-policy:
        spec: {dcgmExporter: {enabled: false}}
      Prometheus/main:
        spec: {podMonitorSelector: {}}

exporter-not-reached:
  bad:
    cluster: |
      DaemonSet/nvidia-dcgm-exporter:
        spec:
          template:
            metadata: {labels: {app: nvidia-dcgm-exporter}}
            spec: {}
      Pod/nvidia-dcgm-exporter-1:
        spec: {nodeName: gpu-1}
        status: {conditions: [{type: Ready, status: "True"}]}
      Service/nvidia-dcgm-exporter:
        spec: {selector: {app: nvidia-dcgm-exporter}, ports: [{name: gpu-metrics}]}
      ServiceMonitor/nvidia-dcgm-exporter:
        spec: {selector: {}, endpoints: [{port: metrics}]}
      Prometheus/main:
        spec: {serviceMonitorSelector: {}}
  good:
    cluster: |
      DaemonSet/nvidia-dcgm-exporter:
        spec:
          template:
            metadata: {labels: {app: nvidia-dcgm-exporter}}
            spec: {}
      Pod/nvidia-dcgm-exporter-1:
        spec: {nodeName: gpu-1}
        status: {conditions: [{type: Ready, status: "True"}]}
      Service/nvidia-dcgm-exporter:
        spec: {selector: {app: nvidia-dcgm-exporter}, ports: [{name: gpu-metrics}]}
      ServiceMonitor/nvidia-dcgm-exporter:
        spec: {selector: {}, endpoints: [{port: gpu-metrics}]}
      Prometheus/main:
        spec: {serviceMonitorSelector: {}}

metrics-name-no-pods:
  bad:
    cluster: |
      DaemonSet/nvidia-dcgm-exporter:
        spec:
          template:
            metadata: {labels: {app: nvidia-dcgm-exporter}}
            spec:
              containers: [{env: [{name: DCGM_EXPORTER_KUBERNETES, value: "false"}]}]
      Pod/nvidia-dcgm-exporter-1:
        spec: {nodeName: gpu-1}
        status: {conditions: [{type: Ready, status: "True"}]}
      Service/nvidia-dcgm-exporter:
        spec: {selector: {app: nvidia-dcgm-exporter}, ports: [{name: gpu-metrics}]}
      ServiceMonitor/nvidia-dcgm-exporter:
        spec: {selector: {}, endpoints: [{port: gpu-metrics}]}
      Prometheus/main:
        spec: {serviceMonitorSelector: {}}
  good:
    cluster: |
      DaemonSet/nvidia-dcgm-exporter:
        spec:
          template:
            metadata: {labels: {app: nvidia-dcgm-exporter}}
            spec:
              containers: [{env: [{name: DCGM_EXPORTER_KUBERNETES, value: "true"}]}]
      Pod/nvidia-dcgm-exporter-1:
        spec: {nodeName: gpu-1}
        status: {conditions: [{type: Ready, status: "True"}]}
      Service/nvidia-dcgm-exporter:
        spec: {selector: {app: nvidia-dcgm-exporter}, ports: [{name: gpu-metrics}]}
      ServiceMonitor/nvidia-dcgm-exporter:
        spec: {selector: {}, endpoints: [{port: gpu-metrics}]}
      Prometheus/main:
        spec: {serviceMonitorSelector: {}}

monitor-missing:
  bad:
    cluster: |
      DaemonSet/nvidia-dcgm-exporter:
        spec:
          template:
            metadata: {labels: {app: nvidia-dcgm-exporter}}
            spec: {}
      Pod/nvidia-dcgm-exporter-1:
        spec: {nodeName: gpu-1}
        status: {conditions: [{type: Ready, status: "True"}]}
      Service/nvidia-dcgm-exporter:
        spec: {selector: {app: nvidia-dcgm-exporter}, ports: [{name: gpu-metrics}]}
      Prometheus/main:
        spec: {serviceMonitorSelector: {}}
  good:
    cluster: |
      DaemonSet/nvidia-dcgm-exporter:
        spec:
          template:
            metadata: {labels: {app: nvidia-dcgm-exporter}}
            spec: {}
      Pod/nvidia-dcgm-exporter-1:
        spec: {nodeName: gpu-1}
        status: {conditions: [{type: Ready, status: "True"}]}
      Service/nvidia-dcgm-exporter:
        spec: {selector: {app: nvidia-dcgm-exporter}, ports: [{name: gpu-metrics}]}
      ServiceMonitor/nvidia-dcgm-exporter:
        spec: {selector: {}, endpoints: [{port: gpu-metrics}]}
      Prometheus/main:
        spec: {serviceMonitorSelector: {}}

monitor-not-scraped:
  bad:
    cluster: |
      DaemonSet/nvidia-dcgm-exporter:
        spec:
          template:
            metadata: {labels: {app: nvidia-dcgm-exporter}}
            spec: {}
      Pod/nvidia-dcgm-exporter-1:
        spec: {nodeName: gpu-1}
        status: {conditions: [{type: Ready, status: "True"}]}
      Service/nvidia-dcgm-exporter:
        spec: {selector: {app: nvidia-dcgm-exporter}, ports: [{name: gpu-metrics}]}
      ServiceMonitor/nvidia-dcgm-exporter:
        spec: {selector: {}, endpoints: [{port: gpu-metrics}]}
      Prometheus/main:
        spec: {serviceMonitorSelector: {matchLabels: {release: metrics}}}
  good:
    cluster: |
      DaemonSet/nvidia-dcgm-exporter:
        spec:
          template:
            metadata: {labels: {app: nvidia-dcgm-exporter}}
            spec: {}
      Pod/nvidia-dcgm-exporter-1:
        spec: {nodeName: gpu-1}
        status: {conditions: [{type: Ready, status: "True"}]}
      Service/nvidia-dcgm-exporter:
        spec: {selector: {app: nvidia-dcgm-exporter}, ports: [{name: gpu-metrics}]}
      ServiceMonitor/nvidia-dcgm-exporter:
        metadata: {labels: {release: metrics}}
        spec: {selector: {}, endpoints: [{port: gpu-metrics}]}
      Prometheus/main:
        spec: {serviceMonitorSelector: {matchLabels: {release: metrics}}}
