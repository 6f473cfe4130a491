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
  variables:
    - name: shutDown
      expression: object.metadata.?annotations[?'orlop.io/shut-down'].orValue('')
    - name: reports
      expression: variables.shutDown != oldObject.metadata.?annotations[?'orlop.io/shut-down'].orValue('')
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
        (object.metadata.?annotations[?'orlop.io/sealed'] != oldObject.metadata.?annotations[?'orlop.io/sealed'] ||
        variables.reports || object.metadata.?annotations == oldObject.metadata.?annotations &&
        object.metadata.?labels == oldObject.metadata.?labels)
      message: A volume's content only moves from blank through formatting to used.
    # The operator deletes the pods that this names. A pod's token names its node.
    - expression: >-
        !variables.reports || object.spec.?attachments.orValue([]).exists(a,
        a.host == request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('') &&
        (variables.shutDown == '' || variables.shutDown.startsWith(a.host + ':')))
      message: A node may only report on the filesystem of a volume that is attached to it.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: orlop-csi-node
  labels: {{- include "orlop.labels" (list $ "csi-node") | nindent 4 }}
spec:
  policyName: orlop-csi-node
  validationActions: [Deny]
