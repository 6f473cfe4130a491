---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: snapshots.orlop.io
spec:
  group: orlop.io
  names:
    categories:
    - orlop
    kind: Snapshot
    listKind: SnapshotList
    plural: snapshots
    singular: snapshot
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.origin.name
      name: Volume
      type: string
    - jsonPath: .spec.sizeBytes
      name: Bytes
      type: integer
    - jsonPath: .status.usage.dataBytes
      name: Data
      type: integer
    - jsonPath: .status.usage.writtenBytes
      name: Written
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Snapshot is a volume's content at one instant. It shares its
          blocks with the volume, and outlives it.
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
            description: SnapshotSpec is written by the CSI controller.
            properties:
              baseRevision:
                default: 0
                description: As a volume's.
                format: int64
                maximum: 4611686018427388000
                minimum: 0
                type: integer
                x-kubernetes-validations:
                - message: write a whole number
                  rule: self <= 9223372036854775807
              cluster:
                description: The StorageCluster's name.
                maxLength: 48
                minLength: 1
                type: string
              deleteData:
                description: |-
                  The order to free what only this snapshot holds, which cannot be taken back. The operator then
                  removes the object. Deleting the object without this frees nothing.
                type: boolean
              group:
                description: SnapshotGroup names snapshots that are cut at one instant.
                properties:
                  id:
                    description: ID is a store's or a volume's 64-bit id, as 16 hex
                      digits.
                    maxLength: 16
                    pattern: ^[0-9a-f]{16}$
                    type: string
                  size:
                    description: None is cut until this many exist.
                    format: int32
                    maximum: 100
                    minimum: 1
                    type: integer
                    x-kubernetes-validations:
                    - message: write a whole number
                      rule: self <= 9223372036854775807
                required:
                - id
                - size
                type: object
              id:
                description: As a volume's.
                maxLength: 16
                pattern: ^[0-9a-f]{16}$
                type: string
                x-kubernetes-validations:
                - message: id must be at least 256
                  rule: '!self.startsWith(''00000000000000'')'
              origin:
                description: 'Origin is what a snapshot, a clone or a restored volume
                  starts with: a volume''s writes up to some cut.'
                properties:
                  cut:
                    description: For a Volume, its status.nextCut.
                    format: int32
                    maximum: 16777214
                    minimum: 0
                    type: integer
                    x-kubernetes-validations:
                    - message: write a whole number
                      rule: self <= 9223372036854775807
                  kind:
                    description: A Volume is cut now. A Snapshot has made the cut
                      already.
                    enum:
                    - Volume
                    - Snapshot
                    type: string
                  name:
                    description: That object's name, which is only for people and
                      for CSI's answers.
                    maxLength: 253
                    type: string
                  volumeID:
                    description: The id of the volume that is cut.
                    maxLength: 16
                    pattern: ^[0-9a-f]{16}$
                    type: string
                required:
                - cut
                - kind
                - volumeID
                type: object
              pinned:
                description: This and the next three are the volume's, as it was cut.
                properties:
                  node:
                    description: NodeName is the name of a Kubernetes node.
                    maxLength: 253
                    minLength: 1
                    type: string
                  store:
                    description: ID is a store's or a volume's 64-bit id, as 16 hex
                      digits.
                    maxLength: 16
                    pattern: ^[0-9a-f]{16}$
                    type: string
                required:
                - node
                - store
                type: object
              replicationFactor:
                format: int32
                maximum: 3
                minimum: 1
                type: integer
                x-kubernetes-validations:
                - message: write a whole number
                  rule: self <= 9223372036854775807
              sectorSize:
                enum:
                - 512
                - 4096
                format: int32
                type: integer
                x-kubernetes-validations:
                - message: write a whole number
                  rule: self <= 9223372036854775807
              sizeBytes:
                format: int64
                maximum: 1125899906842624
                minimum: 4096
                type: integer
                x-kubernetes-validations:
                - message: write a whole number
                  rule: self <= 9223372036854775807
            required:
            - cluster
            - id
            - origin
            - replicationFactor
            - sectorSize
            - sizeBytes
            type: object
            x-kubernetes-validations:
            - message: deleteData cannot be taken back
              rule: '!has(oldSelf.deleteData) || !oldSelf.deleteData || (has(self.deleteData)
                && self.deleteData)'
            - message: only a snapshot's deleteData can change
              rule: 'self.cluster == oldSelf.cluster && self.id == oldSelf.id && self.origin
                == oldSelf.origin && self.sizeBytes == oldSelf.sizeBytes && self.replicationFactor
                == oldSelf.replicationFactor && self.sectorSize == oldSelf.sectorSize
                && self.baseRevision == oldSelf.baseRevision && (has(self.group) ?
                has(oldSelf.group) && self.group == oldSelf.group : !has(oldSelf.group))
                && (has(self.pinned) ? has(oldSelf.pinned) && self.pinned == oldSelf.pinned
                : !has(oldSelf.pinned))'
            - message: a snapshot's origin must be a Volume
              rule: self.origin.kind == 'Volume'
          status:
            description: SnapshotStatus is folded by the operator from the nodes'
              reports.
            properties:
              clusterID:
                description: The id of the cluster that holds the data.
                type: string
              conditions:
                description: Ready is true once it can be restored.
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
              observedGeneration:
                format: int64
                type: integer
                x-kubernetes-validations:
                - message: write a whole number
                  rule: self <= 9223372036854775807
              taken:
                description: Its content is fixed on every copy.
                type: boolean
              usage:
                description: Usage counts one copy, before deduplication. It lags
                  by up to a minute, unless it has staleSince.
                properties:
                  compressedBytes:
                    description: The same after compression.
                    format: int64
                    type: integer
                    x-kubernetes-validations:
                    - message: write a whole number
                      rule: self <= 9223372036854775807
                  count:
                    description: How dataBytes and exclusiveBytes were found. Empty
                      until they are, and for a new volume that has no data.
                    enum:
                    - Exact
                    - Sampled
                    type: string
                  dataBytes:
                    description: All the data that it reads, with what it has from
                      a snapshot or another volume.
                    format: int64
                    type: integer
                    x-kubernetes-validations:
                    - message: write a whole number
                      rule: self <= 9223372036854775807
                  exclusiveBytes:
                    description: The part of that which no other volume or snapshot
                      reads, and which deleting it would free.
                    format: int64
                    type: integer
                    x-kubernetes-validations:
                    - message: write a whole number
                      rule: self <= 9223372036854775807
                  heldBytes:
                    description: What the volume wrote that it, its snapshots or its
                      clones still hold.
                    format: int64
                    type: integer
                    x-kubernetes-validations:
                    - message: write a whole number
                      rule: self <= 9223372036854775807
                  staleSince:
                    description: Set while the figures are as old as this, because
                      the nodes have not given newer ones.
                    format: date-time
                    maxItems: 0
                    minItems: 1
                    pattern: ^([0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9]))$|$.
                      Write a time like 2027-01-31T02:00:00Z
                    type: string
                  writtenBytes:
                    description: What a volume holds from after its last snapshot
                      or clone, or a snapshot from after the one before it.
                    format: int64
                    type: integer
                    x-kubernetes-validations:
                    - message: write a whole number
                      rule: self <= 9223372036854775807
                type: object
            type: object
        required:
        - spec
        type: object
    selectableFields:
    - jsonPath: .spec.group.id
    served: true
    storage: true
    subresources:
      status: {}
