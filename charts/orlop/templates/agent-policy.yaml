{{- define "orlop.agentPolicy" -}}
metadata:
  name: orlop-agent
  labels: {{- include "orlop.labels" (list $ "agent") | nindent 4 }}
  # It stays for as long as the agents' role does.
  annotations: {{- include "orlop.keep" . | nindent 4 }}
{{- end }}
# RBAC cannot tell one node's agent from another's. A pod's token names its node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "orlop.agentPolicy" . }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [orlop.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: [storagenodes, storagenodes/status, drives, drives/status, accelerators, accelerators/status, volumes, snapshots]
  matchConditions:
    - name: agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:orlop-agent'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: objects
      expression: "[object, oldObject].filter(o, o != null)"
  validations:
    - expression: request.resource.resource != 'storagenodes' || variables.objects.all(o, o.metadata.name == variables.node)
      message: An agent may change only its own node's StorageNode.
    - expression: >-
        !(request.resource.resource in ['drives', 'accelerators']) || variables.objects.all(o,
        o.metadata.?ownerReferences[?0].?name.orValue(o.?status.?node.orValue('?')) == variables.node &&
        o.?status.?node.orValue(variables.node) == variables.node)
      message: An agent may change only its own node's Drives and Accelerators.
    - expression: >-
        !(request.resource.resource in ['volumes', 'snapshots']) ||
        object.spec.?baseRevision.orValue(0) > 0 && !has(object.spec.attachments) && !object.spec.?deleteData.orValue(false)
      message: An agent may only bring back a volume from its drives, with no attachment and no order to delete it.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "orlop.agentPolicy" . }}
spec:
  policyName: orlop-agent
  validationActions: [Deny]
