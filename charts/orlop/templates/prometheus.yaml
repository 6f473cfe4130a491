{{- with .Values.monitoring }}
{{- if .prometheusOperator }}
{{- $labels := merge (include "orlop.labels" (list $ "monitoring") | fromYaml) (.labels | default dict) }}
{{- $targets := dict
  "operator" (list "metrics" (include "orlop.selector" (list $ "operator") | fromYaml))
  "node-agent" (list "query" (dict "app.kubernetes.io/name" "orlop-node-agent")) }}
{{- range $name, $target := $targets }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: orlop-{{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- last $target | toYaml | nindent 6 }}
  podMetricsEndpoints:
    - port: {{ first $target }}
      # The operator's series name other nodes than its own.
      honorLabels: true
      scheme: https
      authorization:
        credentials: {name: orlop-metrics, key: token}
      tlsConfig:
        serverName: server.orlop.internal
        ca:
          secret: {name: orlop-metrics, key: ca.crt}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: orlop
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
{{- $rules := $.Files.Get "monitoring/alerts.yaml" | fromYaml }}
{{- with $manual := $.Values.monitoring.manualURL }}
{{- range $rule := (first $rules.groups).rules }}
{{- $_ := printf "%s/troubleshooting.md#%s" (trimSuffix "/" $manual) (lower $rule.alert) | set $rule.annotations "runbook_url" }}
{{- end }}
{{- end }}
spec: {{- toYaml $rules | nindent 2 }}
{{- end }}
{{- end }}
