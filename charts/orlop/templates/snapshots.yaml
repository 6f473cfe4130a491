{{- $classes := dict "snapshot" "VolumeSnapshotClass" "groupsnapshot" "VolumeGroupSnapshotClass" }}
{{- range $group, $kind := $classes }}
{{- if include "orlop.serves" (list $ $group) }}
---
apiVersion: {{ $group }}.storage.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: orlop
  labels: {{- include "orlop.labels" (list $ "csi-driver") | nindent 4 }}
driver: csi.orlop.io
deletionPolicy: Delete
{{- end }}
{{- end }}
{{- with .Values.snapshotController }}
{{- if .enabled }}
{{- if and $.Release.IsUpgrade (not ($.Capabilities.APIVersions.Has "groupsnapshot.storage.k8s.io/v1")) }}
{{- fail "snapshotController.enabled needs the snapshot CRDs, which Helm adds only in a first install. Run: helm show crds CHART | kubectl apply -f -" }}
{{- end }}
---
{{ include "orlop.deployment" (list $ "snapshot-controller" .) }}
      containers:
        {{- include "orlop.upstream" (list $ "snapshot-controller" . list) | nindent 8 }}
{{- end }}
{{- end }}
