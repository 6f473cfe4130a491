---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: storagenodes.orlop.io
spec:
  group: orlop.io
  names:
    categories:
    - orlop
    kind: StorageNode
    listKind: StorageNodeList
    plural: storagenodes
    singular: storagenode
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: State
      type: string
    - jsonPath: .status.endpoint.address
      name: Address
      type: string
    - jsonPath: .status.store
      name: Store
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: StorageNode reports on the node of the same name. Its agent makes
          it.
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
            description: StorageNodeStatus is an agent's report. An idle agent does
              not rewrite it.
            properties:
              askedAt:
                description: The operator sets this when it cannot reach the agent's
                  port. An agent that runs takes it away.
                format: date-time
                maxItems: 0
                minItems: 1
                pattern: ^([0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9]))$|$.
                  Write a time like 2027-01-31T02:00:00Z
                type: string
              clusterID:
                description: The id of the cluster that the agent works for.
                type: string
              conditions:
                description: Ready, DrivesUsable, NetworkUsable, Accelerated and AwaitsNodes.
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
              endpoint:
                description: Endpoint is where an engine listens.
                properties:
                  address:
                    description: The node's own IP address.
                    type: string
                  nvmePort:
                    format: int32
                    maximum: 2147483647
                    minimum: -2147483648
                    type: integer
                    x-kubernetes-validations:
                    - message: write a whole number
                      rule: self <= 9223372036854775807
                  nvmeTLSPort:
                    description: For attachments with TLS.
                    format: int32
                    maximum: 2147483647
                    minimum: -2147483648
                    type: integer
                    x-kubernetes-validations:
                    - message: write a whole number
                      rule: self <= 9223372036854775807
                  peerPort:
                    format: int32
                    maximum: 2147483647
                    minimum: -2147483648
                    type: integer
                    x-kubernetes-validations:
                    - message: write a whole number
                      rule: self <= 9223372036854775807
                  queryPort:
                    description: Where the agent answers queries about usage and changed
                      blocks, and serves metrics.
                    format: int32
                    maximum: 2147483647
                    minimum: -2147483648
                    type: integer
                    x-kubernetes-validations:
                    - message: write a whole number
                      rule: self <= 9223372036854775807
                  storage:
                    description: 'Where hosts and peers connect: one for each of spec.network.subnets
                      that the node is in, or else that address.'
                    items:
                      description: StorageAddress is one of an engine's addresses.
                      properties:
                        address:
                          type: string
                        mtu:
                          description: That of its interface, in a subnet.
                          format: int32
                          maximum: 2147483647
                          minimum: -2147483648
                          type: integer
                          x-kubernetes-validations:
                          - message: write a whole number
                            rule: self <= 9223372036854775807
                        rdma:
                          description: The engine takes hosts by RDMA there.
                          type: boolean
                        subnet:
                          type: string
                      required:
                      - address
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                required:
                - address
                - nvmePort
                - peerPort
                type: object
              gateway:
                description: GatewayReport says which hosts use a node as a gateway.
                properties:
                  connected:
                    additionalProperties:
                      items:
                        format: int64
                        type: integer
                        x-kubernetes-validations:
                        - message: write a whole number
                          rule: self <= 9223372036854775807
                      type: array
                    description: By volume id, the epochs of the attachments whose
                      host is connected. The engine's limit on connections bounds
                      it.
                    type: object
                type: object
              maps:
                items:
                  description: MapReport is an engine's view of one ShardMap.
                  properties:
                    diverged:
                      description: Shards led here whose only in-sync copy has less
                        than it once acknowledged.
                      format: int32
                      maximum: 2147483647
                      minimum: -2147483648
                      type: integer
                      x-kubernetes-validations:
                      - message: write a whole number
                        rule: self <= 9223372036854775807
                    fetchedBytes:
                      description: What resync has received since the store was opened.
                      format: int64
                      type: integer
                      x-kubernetes-validations:
                      - message: write a whole number
                        rule: self <= 9223372036854775807
                    led:
                      description: The shards whose primary is here.
                      format: int32
                      maximum: 2147483647
                      minimum: -2147483648
                      type: integer
                      x-kubernetes-validations:
                      - message: write a whole number
                        rule: self <= 9223372036854775807
                    mappedBytes:
                      description: This map's part of the pool's mappedBytes.
                      format: int64
                      type: integer
                      x-kubernetes-validations:
                      - message: write a whole number
                        rule: self <= 9223372036854775807
                    plan:
                      description: The version of the plan.
                      format: int64
                      type: integer
                      x-kubernetes-validations:
                      - message: write a whole number
                        rule: self <= 9223372036854775807
                    replicationFactor:
                      format: int32
                      maximum: 2147483647
                      minimum: -2147483648
                      type: integer
                      x-kubernetes-validations:
                      - message: write a whole number
                        rule: self <= 9223372036854775807
                    resyncing:
                      description: The shards that this store is to hold and has yet
                        to catch up on.
                      format: int32
                      maximum: 2147483647
                      minimum: -2147483648
                      type: integer
                      x-kubernetes-validations:
                      - message: write a whole number
                        rule: self <= 9223372036854775807
                    shedding:
                      description: The shards that have moved away, and whose blocks
                        are not freed here yet.
                      format: int32
                      maximum: 2147483647
                      minimum: -2147483648
                      type: integer
                      x-kubernetes-validations:
                      - message: write a whole number
                        rule: self <= 9223372036854775807
                    stamp:
                      description: The first of that version's lineage.
                      maxLength: 16
                      pattern: ^[0-9a-f]{16}$
                      type: string
                    version:
                      format: int64
                      type: integer
                      x-kubernetes-validations:
                      - message: write a whole number
                        rule: self <= 9223372036854775807
                    writable:
                      description: Those of them that take writes.
                      format: int32
                      maximum: 2147483647
                      minimum: -2147483648
                      type: integer
                      x-kubernetes-validations:
                      - message: write a whole number
                        rule: self <= 9223372036854775807
                  required:
                  - led
                  - replicationFactor
                  - version
                  - writable
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - replicationFactor
                x-kubernetes-list-type: map
              newerGateways:
                description: |-
                  Up to 100 volumes of which the engine has a later revision than their object, with nothing new but gateways and
                  hosts' addresses. That follows a restore of etcd.
                items:
                  description: NewerGateways is what a Volume lacks of the revision
                    that an engine has.
                  properties:
                    attachments:
                      description: In the order of the Volume's.
                      items:
                        description: AttachmentGateways is the part of an attachment
                          that follows the cluster.
                        properties:
                          gateways:
                            items:
                              type: string
                            type: array
                            x-kubernetes-list-type: atomic
                          hostAddresses:
                            items:
                              type: string
                            type: array
                            x-kubernetes-list-type: atomic
                        required:
                        - gateways
                        type: object
                      type: array
                      x-kubernetes-list-type: atomic
                    generation:
                      description: The generation of the Volume that the engine's
                        revision was compared with.
                      format: int64
                      type: integer
                      x-kubernetes-validations:
                      - message: write a whole number
                        rule: self <= 9223372036854775807
                    id:
                      description: ID is a store's or a volume's 64-bit id, as 16
                        hex digits.
                      maxLength: 16
                      pattern: ^[0-9a-f]{16}$
                      type: string
                    revision:
                      description: The engine's.
                      format: int64
                      type: integer
                      x-kubernetes-validations:
                      - message: write a whole number
                        rule: self <= 9223372036854775807
                  required:
                  - attachments
                  - generation
                  - id
                  - revision
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              observedGeneration:
                description: The generation of the StorageCluster by which the drives
                  were last selected.
                format: int64
                type: integer
                x-kubernetes-validations:
                - message: write a whole number
                  rule: self <= 9223372036854775807
              orphanedVolumes:
                description: The ids of up to 100 volumes that keep their data here
                  although their Volume object is gone.
                items:
                  description: ID is a store's or a volume's 64-bit id, as 16 hex
                    digits.
                  maxLength: 16
                  pattern: ^[0-9a-f]{16}$
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              podRevision:
                description: Stands for the image and the settings of the node pod
                  that reports.
                type: string
              pool:
                description: PoolReport is a node's space. It lags by a few seconds.
                properties:
                  availableBytes:
                    description: How much more block data fits.
                    format: int64
                    type: integer
                    x-kubernetes-validations:
                    - message: write a whole number
                      rule: self <= 9223372036854775807
                  capacityBytes:
                    format: int64
                    type: integer
                    x-kubernetes-validations:
                    - message: write a whole number
                      rule: self <= 9223372036854775807
                  damagedBlocks:
                    description: Blocks that failed their checksum here since the
                      store was opened.
                    format: int64
                    type: integer
                    x-kubernetes-validations:
                    - message: write a whole number
                      rule: self <= 9223372036854775807
                  differingStripes:
                    description: Stripes in which the latest scrub found this node's
                      copy to differ from its primary's.
                    format: int64
                    type: integer
                    x-kubernetes-validations:
                    - message: write a whole number
                      rule: self <= 9223372036854775807
                  full:
                    description: This node refuses new data.
                    type: boolean
                  keptBytes:
                    description: The part of availableBytes that is kept for volumes
                      with a reserve. It may be more than there is.
                    format: int64
                    type: integer
                    x-kubernetes-validations:
                    - message: write a whole number
                      rule: self <= 9223372036854775807
                  lostBlocks:
                    description: Volumes' blocks that were damaged on every in-sync
                      copy when they were last looked at.
                    format: int64
                    type: integer
                    x-kubernetes-validations:
                    - message: write a whole number
                      rule: self <= 9223372036854775807
                  mappedBytes:
                    description: What this node's copies map.
                    format: int64
                    type: integer
                    x-kubernetes-validations:
                    - message: write a whole number
                      rule: self <= 9223372036854775807
                  pinnedBytes:
                    description: The part of mappedBytes that pinned volumes have.
                    format: int64
                    type: integer
                    x-kubernetes-validations:
                    - message: write a whole number
                      rule: self <= 9223372036854775807
                  readCacheHits:
                    description: Blocks and pages that came from the read cache since
                      the store was opened.
                    format: int64
                    type: integer
                    x-kubernetes-validations:
                    - message: write a whole number
                      rule: self <= 9223372036854775807
                  repairedBlocks:
                    description: Those of them that were fetched from another copy
                      and stored anew.
                    format: int64
                    type: integer
                    x-kubernetes-validations:
                    - message: write a whole number
                      rule: self <= 9223372036854775807
                  reservedBytes:
                    description: The sum of those volumes' sizes.
                    format: int64
                    type: integer
                    x-kubernetes-validations:
                    - message: write a whole number
                      rule: self <= 9223372036854775807
                  storedBytes:
                    description: Live block data with its headers.
                    format: int64
                    type: integer
                    x-kubernetes-validations:
                    - message: write a whole number
                      rule: self <= 9223372036854775807
                required:
                - availableBytes
                - capacityBytes
                - mappedBytes
                - storedBytes
                type: object
              refusedVolumes:
                description: The ids of up to 100 volumes whose writes through this
                  gateway have lately failed for lack of room.
                items:
                  description: ID is a store's or a volume's 64-bit id, as 16 hex
                    digits.
                  maxLength: 16
                  pattern: ^[0-9a-f]{16}$
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              scrub:
                description: The latest scrub.
                properties:
                  began:
                    format: date-time
                    maxItems: 0
                    minItems: 1
                    pattern: ^([0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9]))$|$.
                      Write a time like 2027-01-31T02:00:00Z
                    type: string
                  percent:
                    description: 100 when it has ended.
                    format: int32
                    maximum: 2147483647
                    minimum: -2147483648
                    type: integer
                    x-kubernetes-validations:
                    - message: write a whole number
                      rule: self <= 9223372036854775807
                required:
                - began
                - percent
                type: object
              secrets:
                description: The StorageCluster's status.security.secrets that the
                  engine has.
                type: string
              slow:
                description: The engine is kept from running for much of the time,
                  or lately was, and most others are not.
                type: boolean
              store:
                description: The store on this node's drives.
                maxLength: 16
                pattern: ^[0-9a-f]{16}$
                type: string
              unmatchedSelectors:
                description: The selectors that match no drive here, such as capacity[0].
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              unreachable:
                description: The peers that the engine has no link to.
                items:
                  description: UnreachablePeer is a link that is down.
                  properties:
                    error:
                      type: string
                    since:
                      format: date-time
                      maxItems: 0
                      minItems: 1
                      pattern: ^([0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}\.[0-9]{6}(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9]))$|$.
                        Write a time like 2027-01-31T02:00:00.000000Z
                      type: string
                    store:
                      description: ID is a store's or a volume's 64-bit id, as 16
                        hex digits.
                      maxLength: 16
                      pattern: ^[0-9a-f]{16}$
                      type: string
                  required:
                  - since
                  - store
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - store
                x-kubernetes-list-type: map
              volumes:
                description: The volumes that the engine knows and that have a Volume
                  object, sorted by id.
                items:
                  description: VolumeReport is how far an engine has followed a Volume
                    or a Snapshot. There is none for one whose status says it all.
                  properties:
                    error:
                      description: Why the engine refuses the latest generation.
                      type: string
                    fenced:
                      description: The generation up to which fences hold here.
                      format: int64
                      type: integer
                      x-kubernetes-validations:
                      - message: write a whole number
                        rule: self <= 9223372036854775807
                    generation:
                      description: The generation that is on this node's drives and
                        that its exports follow.
                      format: int64
                      type: integer
                      x-kubernetes-validations:
                      - message: write a whole number
                        rule: self <= 9223372036854775807
                    id:
                      description: ID is a store's or a volume's 64-bit id, as 16
                        hex digits.
                      maxLength: 16
                      pattern: ^[0-9a-f]{16}$
                      type: string
                    late:
                      description: That will never be so, because its origin had gone
                        on or been deleted.
                      type: boolean
                    nextCut:
                      description: The number for its next cut.
                      format: int32
                      maximum: 2147483647
                      minimum: -2147483648
                      type: integer
                      x-kubernetes-validations:
                      - message: write a whole number
                        rule: self <= 9223372036854775807
                    purged:
                      description: Deleted, and its space is free.
                      type: boolean
                    taken:
                      description: What it has from its origin is fixed here.
                      type: boolean
                  required:
                  - generation
                  - id
                  type: object
                type: array
                x-kubernetes-list-type: atomic
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
