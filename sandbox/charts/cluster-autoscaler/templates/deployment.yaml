apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Values.fullnameOverride }}
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    matchLabels: {app: autoscaler}
  template:
    metadata:
      labels: {app: autoscaler}
    spec:
      affinity: {{ toJson .Values.affinity }}
      tolerations: {{ toJson .Values.tolerations }}
      containers:
        - name: autoscaler
          image: {{ .Values.image.repository }}:{{ .Values.image.tag }}
          command:
            - ./cluster-autoscaler
            - --namespace={{ .Release.Namespace }}
            {{- range .Values.autoscalingGroups }}
            - --nodes={{ .minSize }}:{{ .maxSize }}:{{ .name }}
            {{- end }}
