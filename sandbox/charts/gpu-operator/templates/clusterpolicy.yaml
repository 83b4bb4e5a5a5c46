{{- if dig "clusterPolicy" "deployCR" true .Values.AsMap }}
{{- /* Drop the values that configure the chart itself, so that the real CRD can judge the rest. */}}
{{- $spec := omit (deepCopy .Values) "nfd" "node-feature-discovery" "platform" "clusterPolicy" "gpuCluster" "draDriver" "extraObjects" "global" }}
{{- $_ := set $spec "operator" (pick (.Values.operator | default dict) "runtimeClass") }}
{{- range $section := list "daemonsets" "dcgm" "dcgmExporter" "devicePlugin" "driver" "gfd" "nodeStatusExporter" "toolkit" }}
{{- $_ := set $spec $section (get $spec $section | default dict) }}
{{- end }}
{{- with $spec.driver.nvidiaDriverCRD }}
{{- $_ := set $spec.driver "useNvidiaDriverCRD" .enabled }}
{{- $_ := unset $spec.driver "nvidiaDriverCRD" }}
{{- end }}
{{- range $section := list $spec.dcgmExporter $spec.devicePlugin ($spec.migManager | default dict) }}
{{- with $section.config }}
{{- $_ := set $section "config" (omit . "create" "data") }}
{{- end }}
{{- end }}
apiVersion: nvidia.com/v1
kind: ClusterPolicy
metadata:
  name: cluster-policy
spec: {{ toJson $spec }}
{{- end }}
