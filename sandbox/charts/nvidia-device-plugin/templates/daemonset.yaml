apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    matchLabels: {app: {{ .Release.Name }}}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}}
    spec:
      runtimeClassName: {{ toJson .Values.runtimeClassName }}
      affinity: {{ toJson .Values.affinity }}
      tolerations: {{ toJson (.Values.tolerations | default (list (dict "key" "nvidia.com/gpu" "operator" "Exists"))) }}
      containers:
        - {name: plugin, image: never-pulled}
      # Like the real plugin, it is admitted to a privileged namespace only.
      volumes:
        - {name: sockets, hostPath: {path: /var/lib/kubelet/device-plugins}}
