# Without this, one node could have another's volumes go without a key, or admit its own addresses to them.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: orlop-host-report
  labels: {{- include "orlop.labels" (list $ "csi-node") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [storage.k8s.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [csinodes]
  matchConditions:
    - name: node-plugin
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:orlop-csi-node'
  variables:
    - {name: before, expression: "oldObject.metadata.?annotations.orValue({})"}
    - {name: after, expression: "object.metadata.?annotations.orValue({})"}
  validations:
    - expression: object.metadata.name == request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
      message: The node plugin may change only its own node's CSINode.
    - expression: >-
        object.spec == oldObject.spec &&
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        [variables.before, variables.after].all(annotations, annotations.all(key,
        key == 'orlop.io/host' || variables.before[?key] == variables.after[?key]))
      message: The node plugin may change only the annotation orlop.io/host.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: orlop-host-report
  labels: {{- include "orlop.labels" (list $ "csi-node") | nindent 4 }}
spec:
  policyName: orlop-host-report
  validationActions: [Deny]
