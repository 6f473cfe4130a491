apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: csi.orlop.io
  labels: {{- include "orlop.labels" (list $ "csi-driver") | nindent 4 }}
spec:
  attachRequired: true
  podInfoOnMount: false
  fsGroupPolicy: File
  seLinuxMount: {{ .Values.seLinuxMount | default false }}
  # The operator publishes it.
  storageCapacity: true
  volumeLifecycleModes: [Persistent]
