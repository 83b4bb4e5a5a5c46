{{- if dig "devicePlugin" "config" "create" false .Values.AsMap }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Values.devicePlugin.config.name }}
data: {{ toJson .Values.devicePlugin.config.data }}
{{- end }}
