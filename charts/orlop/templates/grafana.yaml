{{- /* Makes Grafana's JSON of the short forms in monitoring/dashboards. Panels fill rows of 24 columns. */}}
{{- define "orlop.dashboard" }}
{{- $source := dict "type" "prometheus" "uid" "${source}" }}
{{- $panels := list }}
{{- $y := 0 }}
{{- range $row := .rows }}
{{- $width := div 24 (len $row) }}
{{- $height := hasKey (first $row) "stat" | ternary 4 8 }}
{{- range $i, $panel := $row }}
{{- $targets := list }}
{{- range $legend, $query := $panel.queries }}
{{- $targets = dict "refId" (len $targets | print "Q") "expr" $query "legendFormat" $legend "instant" (hasKey $panel "stat") | append $targets }}
{{- end }}
{{- $made := dict "id" (len $panels | add1) "type" "timeseries" "title" $panel.title "datasource" $source "targets" $targets
  "gridPos" (dict "x" (mul $i $width) "y" $y "w" $width "h" $height) "fieldConfig" (dict "defaults" (dict "unit" $panel.unit)) }}
{{- with $panel.stat }}
{{- $made = merge (dict "type" "stat" "options" (dict "textMode" . "colorMode" "none" "graphMode" "none")) $made }}
{{- end }}
{{- $panels = append $panels $made }}
{{- end }}
{{- $y = add $y $height }}
{{- end }}
{{- $variables := list (dict "name" "source" "label" "Prometheus" "type" "datasource" "query" "prometheus") }}
{{- range .variables }}
{{- $variables = merge (dict "type" "query" "datasource" $source "refresh" 2) . | append $variables }}
{{- end }}
{{- dict "uid" .uid "title" .title "tags" (list "orlop") "schemaVersion" 39 "refresh" "30s" "time" (dict "from" "now-6h" "to" "now")
  "templating" (dict "list" $variables) "panels" $panels | toJson }}
{{- end }}

{{- if .Values.monitoring.grafana }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: orlop-dashboards
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "orlop.labels" (list $ "monitoring") | fromYaml) (.Values.monitoring.grafanaLabels | default dict) | toYaml | nindent 4 }}
data:
  {{- range $path, $_ := .Files.Glob "monitoring/dashboards/*.yaml" }}
  {{- $short := $.Files.Get $path | fromYaml }}
  {{ $short.uid }}.json: {{ include "orlop.dashboard" $short | quote }}
  {{- end }}
{{- end }}
