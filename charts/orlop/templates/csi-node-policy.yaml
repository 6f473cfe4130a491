# RBAC cannot limit a write to one field. Without this, any node could attach or delete any volume.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: orlop-csi-node
  labels: {{- include "orlop.labels" (list $ "csi-node") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [orlop.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [volumes]
  matchConditions:
    - name: node-plugin
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:orlop-csi-node'
  validations:
    - expression: >-
        object.spec == oldObject.spec &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
      message: The node plugin may only record a volume's content.
    - expression: >-
        [oldObject.metadata.?annotations[?'orlop.io/content'].orValue('used'),
        object.metadata.?annotations[?'orlop.io/content'].orValue('used')]
        in [['blank', 'formatting'], ['blank', 'used'], ['formatting', 'used']] ||
        object.metadata.?annotations[?'orlop.io/content'] == oldObject.metadata.?annotations[?'orlop.io/content'] &&
        object.metadata.?annotations[?'orlop.io/sealed'] != oldObject.metadata.?annotations[?'orlop.io/sealed']
      message: A volume's content only moves from blank through formatting to used.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: orlop-csi-node
  labels: {{- include "orlop.labels" (list $ "csi-node") | nindent 4 }}
spec:
  policyName: orlop-csi-node
  validationActions: [Deny]
