---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: accelerators.orlop.io
spec:
  group: orlop.io
  names:
    categories:
    - orlop
    kind: Accelerator
    listKind: AcceleratorList
    plural: accelerators
    singular: accelerator
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.node
      name: Node
      type: string
    - jsonPath: .status.type
      name: Type
      type: string
    - jsonPath: .status.address
      name: Address
      type: string
    - jsonPath: .status.conditions[?(@.type=="InUse")].reason
      name: State
      type: string
    - jsonPath: .status.conditions[?(@.type=="Healthy")].status
      name: Healthy
      type: string
    - jsonPath: .status.blocks
      name: Blocks
      type: integer
    - jsonPath: .status.errors
      name: Errors
      type: integer
    - jsonPath: .status.conditions[?(@.type=="InUse")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Accelerator is a compression card that an agent found.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          status:
            description: AcceleratorStatus is what the agent found. Its counts are
              since the engine started.
            properties:
              address:
                description: On the PCI bus.
                type: string
              blocks:
                description: The 4 KiB blocks that it has compressed.
                format: int64
                type: integer
                x-kubernetes-validations:
                - message: write a whole number
                  rule: self <= 9223372036854775807
              compressedBytes:
                description: What it made of them.
                format: int64
                type: integer
                x-kubernetes-validations:
                - message: write a whole number
                  rule: self <= 9223372036854775807
              conditions:
                description: InUse, and Healthy once the engine has tried it.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      maxItems: 0
                      minItems: 1
                      pattern: ^([0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9]))$|$.
                        Write a time like 2027-01-31T02:00:00Z
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                      x-kubernetes-validations:
                      - message: write a whole number
                        rule: self <= 9223372036854775807
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              errors:
                description: Blocks that it failed or got wrong. The CPU compressed
                  those.
                format: int64
                type: integer
                x-kubernetes-validations:
                - message: write a whole number
                  rule: self <= 9223372036854775807
              function:
                description: The address of the PCI function that the engine uses,
                  by which metrics name the card.
                type: string
              node:
                description: NodeName is the name of a Kubernetes node.
                maxLength: 253
                minLength: 1
                type: string
              type:
                description: 'AcceleratorType is a family of cards: qat, iaa or mlx5.
                  The software one stands in for them in tests.'
                type: string
            required:
            - address
            - node
            - type
            type: object
        type: object
    selectableFields:
    - jsonPath: .status.node
    served: true
    storage: true
    subresources:
      status: {}
