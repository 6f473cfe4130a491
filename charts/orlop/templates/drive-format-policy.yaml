{{- define "orlop.driveFormatPolicy" -}}
metadata:
  name: orlop-drive-format
  labels: {{- include "orlop.labels" (list $ "agent") | nindent 4 }}
  # It must outlast a rollback to a release that lacks it.
  annotations: {{- include "orlop.keep" . | nindent 4 }}
{{- end }}
# An older operator would restart nodes into an engine that cannot open their drives, and go on to the next
# node whenever the last one's copies had been rebuilt.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "orlop.driveFormatPolicy" . }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [apps]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [daemonsets]
        resourceNames: [orlop-node-agent]
  matchConditions:
    - name: own-namespace
      expression: request.namespace == '{{ .Release.Namespace }}'
  variables:
    - name: formats
      expression: "[oldObject, object].map(o, int(o.spec.template.metadata.?annotations[?'orlop.io/drive-format'].orValue('1')))"
  validations:
    - expression: variables.formats[0] <= variables.formats[1]
      message: The drives have a newer format than this release of Orlop opens, so the node pods stay as they are. Upgrade Orlop again
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "orlop.driveFormatPolicy" . }}
spec:
  policyName: orlop-drive-format
  validationActions: [Deny]
