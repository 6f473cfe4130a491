{{- with .Values.peerTLS.issuerRef }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: orlop-peer-tls
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "orlop.labels" (list $ "agent") | nindent 4 }}
spec:
  secretName: orlop-peer-tls
  commonName: engine.orlop.internal
  dnsNames: [engine.orlop.internal]
  usages: [digital signature, server auth, client auth]
  privateKey: {algorithm: ECDSA, size: 256, encoding: PKCS8, rotationPolicy: Always}
  issuerRef: {{- toYaml . | nindent 4 }}
{{- end }}
