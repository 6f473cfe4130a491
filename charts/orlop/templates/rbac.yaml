{{- /* Each program gets a service account, and the ClusterRole and Role in its file. */}}
{{- $files := dict
  "operator" "generated/roles/operator.yaml"
  "agent" "generated/roles/agent.yaml"
  "csi-controller" "roles/csi-controller.yaml"
  "csi-node" "roles/csi-node.yaml" }}
{{- if .Values.snapshotController.enabled }}
{{- $_ := set $files "snapshot-controller" "roles/snapshot-controller.yaml" }}
{{- end }}
{{- range $component, $path := $files }}
{{- $labels := include "orlop.labels" (list $ $component) }}
{{- /* Agents outlive the release. Their tokens would not work for a new service account. */}}
{{- $annotations := eq $component "agent" | ternary (include "orlop.keep" $ | fromYaml) dict }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: orlop-{{ $component }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- $labels | nindent 4 }}
  annotations: {{- toYaml $annotations | nindent 4 }}
{{- range $.Files.Get $path | required (printf "The chart lacks %s. Run: make generate" $path) | splitList "\n---\n" }}
{{- $role := fromYaml . }}
{{- $metadata := dict "name" (print "orlop-" $component) "labels" (fromYaml $labels) "annotations" $annotations }}
{{- if eq $role.kind "Role" }}
{{- $_ := set $metadata "namespace" $.Release.Namespace }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role.kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- toYaml $role.rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role.kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $role.kind }}
  name: orlop-{{ $component }}
subjects:
  - kind: ServiceAccount
    name: orlop-{{ $component }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- end }}
