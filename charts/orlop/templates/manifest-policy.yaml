# YAML reads {transport: nvme, minSize:900Gi} as a key "minSize:900Gi" with no value. kubectl apply drops such a key
# before the API server can refuse it, so the selector would claim every NVMe drive. Only kubectl's annotation still has it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: orlop-manifest
  labels: {{- include "orlop.labels" (list $ "operator") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [orlop.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [storageclusters]
  variables:
    - name: applied
      expression: object.metadata.?annotations[?'kubectl.kubernetes.io/last-applied-configuration'].orValue('')
    - name: dropped
      expression: variables.applied.find(r'"[^"\\]+:[^"\\]*":null')
  validations:
    # A cluster that already has the mistake can still be changed and deleted.
    - expression: >-
        variables.dropped == '' || oldObject != null &&
        variables.applied == oldObject.metadata.?annotations[?'kubectl.kubernetes.io/last-applied-configuration'].orValue('')
      messageExpression: >-
        'The manifest has ' + variables.dropped.replace('":null', '"') + ', which YAML reads as one word. Put a plain space after the colon.'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: orlop-manifest
  labels: {{- include "orlop.labels" (list $ "operator") | nindent 4 }}
spec:
  policyName: orlop-manifest
  validationActions: [Deny]
