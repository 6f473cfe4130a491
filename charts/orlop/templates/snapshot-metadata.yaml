{{- if .Values.csi.snapshotMetadata.tlsSecret }}
{{- $labels := include "orlop.labels" (list $ "csi-controller") }}
apiVersion: v1
kind: Service
metadata:
  name: orlop-snapshot-metadata
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels | nindent 4 }}
spec:
  selector: {{- include "orlop.selector" (list $ "csi-controller") | nindent 4 }}
  ports:
    - {name: grpc, port: 6443, targetPort: 50051}
---
# The sidecar checks each backup tool's own rights.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: orlop-snapshot-metadata
  labels: {{- $labels | nindent 4 }}
rules:
  - {apiGroups: [cbt.storage.k8s.io], resources: [snapshotmetadataservices], verbs: [get, list, watch]}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: orlop-snapshot-metadata
  labels: {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: orlop-snapshot-metadata}
subjects:
  - {kind: ServiceAccount, name: orlop-csi-controller, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
