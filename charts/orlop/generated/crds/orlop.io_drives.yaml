---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: drives.orlop.io
spec:
  group: orlop.io
  names:
    categories:
    - orlop
    kind: Drive
    listKind: DriveList
    plural: drives
    singular: drive
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.node
      name: Node
      type: string
    - jsonPath: .status.path
      name: Path
      type: string
    - jsonPath: .status.size
      name: Size
      type: string
    - jsonPath: .status.model
      name: Model
      type: string
    - jsonPath: .status.serial
      name: Serial
      priority: 1
      type: string
    - jsonPath: .status.transport
      name: Transport
      priority: 1
      type: string
    - jsonPath: .status.driver
      name: Driver
      priority: 1
      type: string
    - jsonPath: .status.role
      name: Role
      type: string
    - jsonPath: .status.conditions[?(@.type=="Usable")].status
      name: Usable
      type: string
    - jsonPath: .status.conditions[?(@.type=="Usable")].reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[?(@.type=="Healthy")].status
      name: Healthy
      type: string
    - jsonPath: .status.health.wearPercent
      name: Wear
      priority: 1
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Drained")].reason
      name: Drain
      type: string
    - jsonPath: .status.conditions[?(@.type=="Usable")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Drive is a disk, partition or file that an agent found.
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
          spec:
            description: DriveSpec holds a user's orders.
            properties:
              drain:
                description: |-
                  Moves its data to the node's other capacity drives, and keeps it out of the store. Taking that back stops
                  a drain, but not a move of the write log. A drive that is drained is used again only when it has been wiped.
                type: boolean
              locate:
                description: Lights the LED of its slot.
                type: boolean
            type: object
          status:
            description: DriveStatus is what the agent found.
            properties:
              bytesToDrain:
                description: The data that a drain has yet to move.
                format: int64
                type: integer
                x-kubernetes-validations:
                - message: write a whole number
                  rule: self <= 9223372036854775807
              conditions:
                description: Usable, Healthy, Drained and Located.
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
              driver:
                description: Driver is what drives a drive.
                enum:
                - kernel
                - vfio
                type: string
              firmware:
                type: string
              health:
                description: What an NVMe drive says of itself.
                properties:
                  criticalWarning:
                    description: The bits of NVMe's critical warning.
                    format: int32
                    maximum: 2147483647
                    minimum: -2147483648
                    type: integer
                    x-kubernetes-validations:
                    - message: write a whole number
                      rule: self <= 9223372036854775807
                  mediaErrors:
                    description: Errors in its data that it could not correct, over
                      its life.
                    format: int64
                    type: integer
                    x-kubernetes-validations:
                    - message: write a whole number
                      rule: self <= 9223372036854775807
                  temperatureCelsius:
                    description: It follows only changes of three degrees or more.
                    format: int32
                    maximum: 2147483647
                    minimum: -2147483648
                    type: integer
                    x-kubernetes-validations:
                    - message: write a whole number
                      rule: self <= 9223372036854775807
                  wearPercent:
                    description: How much of its rated life it has used. That can
                      be over 100.
                    format: int32
                    maximum: 2147483647
                    minimum: -2147483648
                    type: integer
                    x-kubernetes-validations:
                    - message: write a whole number
                      rule: self <= 9223372036854775807
                required:
                - mediaErrors
                - temperatureCelsius
                - wearPercent
                type: object
              model:
                type: string
              node:
                description: NodeName is the name of a Kubernetes node.
                maxLength: 253
                minLength: 1
                type: string
              path:
                description: The kernel's name for it, which can change at a reboot,
                  or the file's path. Under vfio it has its PCI address.
                type: string
              pickedBecause:
                description: Why an auto selector has picked it.
                type: string
              role:
                description: The role that it has, or is selected for. Empty when
                  no selector matches it.
                enum:
                - cache
                - capacity
                type: string
              rotational:
                type: boolean
              sectorSize:
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
                x-kubernetes-validations:
                - message: write a whole number
                  rule: self <= 9223372036854775807
              serial:
                type: string
              size:
                anyOf:
                - type: integer
                - type: string
                pattern: ^([+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?)$|$.
                  Write it like 512Mi or 2T, with no B and no space
                x-kubernetes-int-or-string: true
              stablePaths:
                description: Its links under /dev/disk.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              transport:
                description: Transport is how a drive is connected.
                enum:
                - nvme
                - sata
                - sas
                - scsi
                - virtio
                - usb
                type: string
              type:
                description: DriveType tells disks, partitions and files apart.
                enum:
                - disk
                - partition
                - file
                type: string
            required:
            - node
            - path
            - size
            - type
            type: object
        type: object
    selectableFields:
    - jsonPath: .status.node
    served: true
    storage: true
    subresources:
      status: {}
