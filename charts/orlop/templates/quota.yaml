{{- /* GKE admits pods of the critical classes only in a namespace with a quota that names them. This one sets no limit. */}}
apiVersion: v1
kind: ResourceQuota
metadata:
  name: orlop-critical-pods
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "orlop.labels" (list $ "operator") | nindent 4 }}
  # The node pods outlive the release.
  annotations: {{- include "orlop.keep" . | nindent 4 }}
spec:
  scopeSelector:
    matchExpressions:
      - scopeName: PriorityClass
        operator: In
        values: [system-node-critical, system-cluster-critical]
