---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: volumes.orlop.io
spec:
  group: orlop.io
  names:
    categories:
    - orlop
    kind: Volume
    listKind: VolumeList
    plural: volumes
    singular: volume
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.claim.namespace
      name: Namespace
      type: string
    - jsonPath: .spec.claim.name
      name: Claim
      type: string
    - jsonPath: .spec.sizeBytes
      name: Bytes
      type: integer
    - jsonPath: .status.usage.dataBytes
      name: Data
      type: integer
    - jsonPath: .status.usage.heldBytes
      name: Held
      type: integer
    - jsonPath: .spec.replicationFactor
      name: Copies
      type: integer
    - jsonPath: .spec.attachments[*].host
      name: Host
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.attachments[*].protection
      name: Protection
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Volume is a thin block device.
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
            description: |-
              VolumeSpec is written by the CSI controller. Engines know the sum of baseRevision, skippedRevisions and
              metadata.generation as its revision.
            properties:
              attachEpoch:
                default: 0
                description: The highest epoch that any attachment has had. One up
                  to this that is not listed is fenced.
                format: int64
                minimum: 0
                type: integer
                x-kubernetes-validations:
                - message: attachEpoch cannot fall
                  rule: self >= oldSelf
                - message: write a whole number
                  rule: self <= 9223372036854775807
              attachments:
                description: The hosts that may connect.
                items:
                  description: Attachment admits one host to a volume. The operator
                    keeps its gateways and addresses current, and the rest is fixed.
                  properties:
                    anyPath:
                      description: |-
                        Every path serves I/O, and nothing orders writes on different ones. It is for tests. Otherwise one
                        path serves at a time, and the others stand by.
                      type: boolean
                    authenticate:
                      description: The host must prove the attachment's key.
                      type: boolean
                    epoch:
                      format: int64
                      minimum: 1
                      type: integer
                      x-kubernetes-validations:
                      - message: write a whole number
                        rule: self <= 9223372036854775807
                    gateways:
                      description: |-
                        The storage nodes that export the subsystem. Earlier ones are preferred. A gateway's controller ids come from its
                        position, so it keeps that, and one that was taken out leaves "-".
                      items:
                        maxLength: 253
                        type: string
                      maxItems: 64
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: atomic
                    host:
                      description: 'The host''s name: for a pod, its node''s.'
                      maxLength: 253
                      minLength: 1
                      type: string
                    hostAddresses:
                      description: |-
                        For a node whose kernel cannot prove a key: gateways admit the host only from these IP addresses, and by a secret
                        NQN that comes from the attachment's ticket.
                      items:
                        maxLength: 45
                        type: string
                      maxItems: 64
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: atomic
                    hostNQN:
                      description: Not used where there are hostAddresses.
                      maxLength: 223
                      pattern: ^nqn\.[!-~]+$
                      type: string
                    nqn:
                      description: 'The subsystem''s NQN: one for each volume and
                        host.'
                      maxLength: 223
                      pattern: ^nqn\.[!-~]+$
                      type: string
                    readOnly:
                      description: Gateways refuse its writes.
                      type: boolean
                    shared:
                      description: Other hosts with such an attachment may use the
                        volume at the same time.
                      type: boolean
                    tls:
                      description: The host must connect by TLS, with a pre-shared
                        key that comes from that one.
                      type: boolean
                  required:
                  - epoch
                  - gateways
                  - host
                  - hostNQN
                  - nqn
                  type: object
                  x-kubernetes-validations:
                  - message: an attachment cannot change, except for its gateways
                      and addresses; remove it and add one with a new epoch
                    rule: self.host == oldSelf.host && self.hostNQN == oldSelf.hostNQN
                      && self.nqn == oldSelf.nqn && has(self.hostAddresses) == has(oldSelf.hostAddresses)
                      && [self.?shared.orValue(false), self.?readOnly.orValue(false),
                      self.?authenticate.orValue(false), self.?tls.orValue(false),
                      self.?anyPath.orValue(false)] == [oldSelf.?shared.orValue(false),
                      oldSelf.?readOnly.orValue(false), oldSelf.?authenticate.orValue(false),
                      oldSelf.?tls.orValue(false), oldSelf.?anyPath.orValue(false)]
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - epoch
                x-kubernetes-list-type: map
                x-kubernetes-validations:
                - message: a host has at most one attachment
                  rule: self.all(a, self.exists_one(b, b.host == a.host))
              bandwidthLimit:
                description: Bytes read and written a second, through each gateway.
                  0 is no limit.
                format: int64
                maximum: 1099511627776
                minimum: 0
                type: integer
                x-kubernetes-validations:
                - message: bandwidthLimit must be at least 65536, or 0 for none
                  rule: self == 0 || self >= 65536
                - message: write a whole number
                  rule: self <= 9223372036854775807
              baseRevision:
                default: 0
                description: Set on a volume that was adopted from the drives, whose
                  revisions go on above those that they hold.
                format: int64
                maximum: 4611686018427388000
                minimum: 0
                type: integer
                x-kubernetes-validations:
                - message: baseRevision cannot change
                  rule: self == oldSelf
                - message: write a whole number
                  rule: self <= 9223372036854775807
              claim:
                description: The PersistentVolumeClaim that the volume is bound to,
                  or was last. Engines store it with the data.
                properties:
                  block:
                    description: Its volumeMode is Block.
                    type: boolean
                  name:
                    maxLength: 253
                    type: string
                  namespace:
                    maxLength: 63
                    type: string
                type: object
              cluster:
                description: The StorageCluster's name.
                maxLength: 48
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: cluster cannot change
                  rule: self == oldSelf
              compression:
                default: fast
                description: A change to this or to dedupe holds for what is written
                  from then on.
                enum:
                - none
                - fast
                - dense
                type: string
              dedupe:
                default: true
                description: Whether a block that is stored already is shared.
                type: boolean
              deleteData:
                description: |-
                  The order to free the volume's data, which cannot be taken back. The operator removes the
                  object when the nodes that are up have done so. Deleting the object without this frees nothing.
                type: boolean
              id:
                description: Random, never reused, and at least 256.
                maxLength: 16
                pattern: ^[0-9a-f]{16}$
                type: string
                x-kubernetes-validations:
                - message: id cannot change
                  rule: self == oldSelf
                - message: id must be at least 256
                  rule: '!self.startsWith(''00000000000000'')'
              iopsLimit:
                description: Reads and writes a second, through each gateway. 0 is
                  no limit.
                format: int64
                maximum: 1099511627776
                minimum: 0
                type: integer
                x-kubernetes-validations:
                - message: write a whole number
                  rule: self <= 9223372036854775807
              origin:
                description: Set on a clone or a restored volume.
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
                description: The one store that has the volume, and whose node alone
                  can use it.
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
                description: The operator makes a ShardMap for it, unless the volume
                  is pinned.
                format: int32
                maximum: 3
                minimum: 1
                type: integer
                x-kubernetes-validations:
                - message: replicationFactor cannot change
                  rule: self == oldSelf
                - message: write a whole number
                  rule: self <= 9223372036854775807
              reserve:
                description: Room to fill it is kept from the volumes that have no
                  reserve.
                type: boolean
              sectorSize:
                default: 512
                enum:
                - 512
                - 4096
                format: int32
                type: integer
                x-kubernetes-validations:
                - message: sectorSize cannot change
                  rule: self == oldSelf
                - message: write a whole number
                  rule: self <= 9223372036854775807
              sizeBytes:
                format: int64
                maximum: 1125899906842624
                minimum: 4096
                type: integer
                x-kubernetes-validations:
                - message: sizeBytes must be a multiple of 4096
                  rule: self % 4096 == 0
                - message: a volume cannot shrink
                  rule: self >= oldSelf
                - message: write a whole number
                  rule: self <= 9223372036854775807
              skippedRevisions:
                description: How many changes of gateways a restore of etcd took from
                  this object. The operator sets it as it puts those back.
                format: int64
                maximum: 2305843009213694000
                minimum: 0
                type: integer
                x-kubernetes-validations:
                - message: write a whole number
                  rule: self <= 9223372036854775807
              uuid:
                description: The NVMe namespace's UUID, by which a host finds the
                  device.
                maxLength: 36
                pattern: ^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$
                type: string
                x-kubernetes-validations:
                - message: uuid cannot change
                  rule: self == oldSelf
            required:
            - cluster
            - id
            - replicationFactor
            - sizeBytes
            - uuid
            type: object
            x-kubernetes-validations:
            - message: deleteData cannot be taken back
              rule: '!has(oldSelf.deleteData) || !oldSelf.deleteData || (has(self.deleteData)
                && self.deleteData)'
            - message: a volume with deleteData cannot have attachments; detach it
                first
              rule: '!has(self.deleteData) || !self.deleteData || !has(self.attachments)
                || size(self.attachments) == 0'
            - message: raise attachEpoch to the new attachment's epoch
              rule: '!has(self.attachments) || self.attachments.all(a, a.epoch <=
                self.attachEpoch)'
            - message: an epoch is never used twice; give a new attachment one above
                the old attachEpoch
              rule: '!has(self.attachments) || self.attachments.all(a, a.epoch > oldSelf.attachEpoch
                || (has(oldSelf.attachments) && oldSelf.attachments.exists(b, b.epoch
                == a.epoch)))'
            - message: origin cannot change
              rule: 'has(self.origin) ? has(oldSelf.origin) && self.origin == oldSelf.origin
                : !has(oldSelf.origin)'
            - message: pinned cannot change
              rule: 'has(self.pinned) ? has(oldSelf.pinned) && self.pinned == oldSelf.pinned
                : !has(oldSelf.pinned)'
            - message: skippedRevisions cannot fall
              rule: self.?skippedRevisions.orValue(0) >= oldSelf.?skippedRevisions.orValue(0)
            - message: a pinned volume has replicationFactor 1
              rule: '!has(self.pinned) || self.replicationFactor == 1'
            - message: 'a volume with a reserve needs dedupe: false'
              rule: '!has(self.reserve) || !self.reserve || !self.dedupe'
          status:
            description: VolumeStatus is folded by the operator from the nodes' reports.
            properties:
              attachments:
                items:
                  description: AttachmentStatus says where a host can connect.
                  properties:
                    epoch:
                      format: int64
                      type: integer
                      x-kubernetes-validations:
                      - message: write a whole number
                        rule: self <= 9223372036854775807
                    host:
                      description: NodeName is the name of a Kubernetes node.
                      maxLength: 253
                      minLength: 1
                      type: string
                    paths:
                      description: Every gateway, up or not, in the spec's order.
                        A host connects to those that are added, and drops those that
                        are taken out.
                      items:
                        description: Path is one gateway of an attachment.
                        properties:
                          address:
                            description: Empty for a node that is not in the shard
                              map.
                            type: string
                          connected:
                            description: Whether the host had a connection there at
                              the gateway's last report. Absent if that is not known.
                            type: boolean
                          down:
                            description: The gateway's node is not up.
                            type: boolean
                          exported:
                            description: The gateway has stored the attachment, and
                              admits the host whenever it runs.
                            type: boolean
                          fallbackAddress:
                            description: In the other subnet, for when that one cannot
                              be reached.
                            type: string
                          fallbackRDMA:
                            description: The same at fallbackAddress.
                            type: boolean
                          node:
                            description: NodeName is the name of a Kubernetes node.
                            maxLength: 253
                            minLength: 1
                            type: string
                          port:
                            format: int32
                            maximum: 2147483647
                            minimum: -2147483648
                            type: integer
                            x-kubernetes-validations:
                            - message: write a whole number
                              rule: self <= 9223372036854775807
                          rdma:
                            description: The host tries RDMA first at address.
                            type: boolean
                        required:
                        - exported
                        - node
                        type: object
                      type: array
                      x-kubernetes-list-type: atomic
                    protection:
                      description: TLS with a pre-shared key; a DH-HMAC-CHAP key;
                        a secret host NQN that is admitted only from the node's addresses;
                        or none.
                      enum:
                      - TLS
                      - Key
                      - SecretNQN
                      - None
                      type: string
                    ready:
                      description: A gateway that is up exports the subsystem.
                      type: boolean
                  required:
                  - epoch
                  - host
                  - ready
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - epoch
                x-kubernetes-list-type: map
              clusterID:
                description: The id of the cluster that holds the data. A later cluster
                  of the same name ignores the volume.
                type: string
              conditions:
                description: Ready is true once a storage node has stored the volume,
                  and one with an origin is taken.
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
              fencedGeneration:
                description: No write can still land from an attachment that this
                  generation, or an earlier one, removed.
                format: int64
                type: integer
                x-kubernetes-validations:
                - message: write a whole number
                  rule: self <= 9223372036854775807
              idleSince:
                description: No host has been able to write to it since this time.
                format: date-time
                maxItems: 0
                minItems: 1
                pattern: ^([0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9]))$|$.
                  Write a time like 2027-01-31T02:00:00Z
                type: string
              nextCut:
                description: The number for the next snapshot or clone of it.
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
                x-kubernetes-validations:
                - message: write a whole number
                  rule: self <= 9223372036854775807
              observedGeneration:
                format: int64
                type: integer
                x-kubernetes-validations:
                - message: write a whole number
                  rule: self <= 9223372036854775807
              persistentVolume:
                description: The PersistentVolume of an adopted volume. It is made
                  only once.
                type: string
              taken:
                description: What it has from its origin is fixed on every copy.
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
    served: true
    storage: true
    subresources:
      status: {}
