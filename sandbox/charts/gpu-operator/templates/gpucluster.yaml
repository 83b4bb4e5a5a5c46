{{- if (.Values.gpuCluster | default dict).deployCR }}
{{- $spec := pick (deepCopy .Values) "daemonsets" "dcgm" "dcgmExporter" "draDriver" "hostPaths" }}
{{- $_ := set $spec "draDriver" ($spec.draDriver | default dict) }}
{{- with ($spec.dcgmExporter | default dict).config }}
{{- $_ := set $spec.dcgmExporter "config" (omit . "create" "data") }}
{{- end }}
apiVersion: nvidia.com/v1alpha1
kind: GPUCluster
metadata:
  name: gpu-cluster
spec: {{ toJson $spec }}
{{- end }}
