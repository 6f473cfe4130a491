---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: shardmaps.orlop.io
spec:
  group: orlop.io
  names:
    categories:
    - orlop
    kind: ShardMap
    listKind: ShardMapList
    plural: shardmaps
    singular: shardmap
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.cluster
      name: Cluster
      type: string
    - jsonPath: .spec.replicationFactor
      name: Copies
      type: integer
    - jsonPath: .spec.version
      name: Version
      type: integer
    - jsonPath: .spec.plan.version
      name: Plan
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: ShardMap places a cluster's shards for one replication factor.
          The operator makes it.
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
              ShardMapSpec says which stores should hold each shard, and which do. The operator writes members
              and plan. It also makes version 1 of the rest, whose later versions come from engines through agents.
            properties:
              active:
                description: The stores that are not evicted.
                items:
                  description: ID is a store's or a volume's 64-bit id, as 16 hex
                    digits.
                  maxLength: 16
                  pattern: ^[0-9a-f]{16}$
                  type: string
                maxItems: 512
                minItems: 1
                type: array
                x-kubernetes-list-type: set
              cluster:
                description: The StorageCluster's name.
                maxLength: 48
                type: string
                x-kubernetes-validations:
                - message: cluster cannot change
                  rule: self == oldSelf
              clusterID:
                description: The cluster's id, as on its drives.
                maxLength: 36
                type: string
                x-kubernetes-validations:
                - message: clusterID cannot change
                  rule: self == oldSelf
              departures:
                description: How old the copies are that are not in sync. Agents write
                  it with the version that evicts a store.
                items:
                  description: Departure is an eviction that has left a store with
                    older copies.
                  properties:
                    at:
                      description: The copies have what was acknowledged before this.
                      format: date-time
                      maxItems: 0
                      minItems: 1
                      pattern: ^([0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9]))$|$.
                        Write a time like 2027-01-31T02:00:00Z
                      type: string
                    shards:
                      description: The shards that it has not caught up on since.
                      items:
                        format: int32
                        maximum: 2147483647
                        minimum: -2147483648
                        type: integer
                        x-kubernetes-validations:
                        - message: write a whole number
                          rule: self <= 9223372036854775807
                      maxItems: 1024
                      type: array
                      x-kubernetes-list-type: atomic
                    store:
                      description: ID is a store's or a volume's 64-bit id, as 16
                        hex digits.
                      maxLength: 16
                      pattern: ^[0-9a-f]{16}$
                      type: string
                  required:
                  - at
                  - shards
                  - store
                  type: object
                maxItems: 256
                type: array
                x-kubernetes-list-type: atomic
              lineage:
                description: A stamp for this version and for each of those before
                  it. Version 1 has none.
                items:
                  description: ID is a store's or a volume's 64-bit id, as 16 hex
                    digits.
                  maxLength: 16
                  pattern: ^[0-9a-f]{16}$
                  type: string
                maxItems: 64
                type: array
                x-kubernetes-list-type: atomic
              members:
                description: The stores, with those that are joining or leaving.
                items:
                  description: Member is a store. A node whose drives are wiped is
                    no longer that member.
                  properties:
                    node:
                      description: NodeName is the name of a Kubernetes node.
                      maxLength: 253
                      minLength: 1
                      type: string
                    store:
                      description: ID is a store's or a volume's 64-bit id, as 16
                        hex digits.
                      maxLength: 16
                      pattern: ^[0-9a-f]{16}$
                      type: string
                  required:
                  - node
                  - store
                  type: object
                maxItems: 512
                minItems: 1
                type: array
                x-kubernetes-list-map-keys:
                - store
                x-kubernetes-list-type: map
              plan:
                description: Plan is where the operator wants the copies. Engines
                  get there by resync.
                properties:
                  abandoned:
                    description: The stores that are down, on nodes that the StorageCluster
                      abandons.
                    items:
                      description: ID is a store's or a volume's 64-bit id, as 16
                        hex digits.
                      maxLength: 16
                      pattern: ^[0-9a-f]{16}$
                      type: string
                    maxItems: 512
                    type: array
                    x-kubernetes-list-type: atomic
                  aligned:
                    description: All volumes have the same shard at the same offset,
                      so that equal images are deduplicated on any number of nodes.
                    type: boolean
                  failureTimeout:
                    description: How long a store may be silent before it is evicted.
                    type: string
                    x-kubernetes-validations:
                    - message: failureTimeout must be from 1s to 10m
                      rule: duration(self) >= duration('1s') && duration(self) <=
                        duration('10m')
                  minCopies:
                    description: A shard with fewer in-sync copies takes no writes.
                    format: int32
                    maximum: 2147483647
                    minimum: 1
                    type: integer
                    x-kubernetes-validations:
                    - message: write a whole number
                      rule: self <= 9223372036854775807
                  rollback:
                    description: Set from the StorageCluster's order until it is carried
                      out, or a lost node is back.
                    properties:
                      epochs:
                        description: For each shard, the epoch in which its copies
                          were lost, or 0. The order does not hold in any other.
                        items:
                          format: int32
                          maximum: 2147483647
                          minimum: -2147483648
                          type: integer
                          x-kubernetes-validations:
                          - message: write a whole number
                            rule: self <= 9223372036854775807
                        maxItems: 1024
                        type: array
                        x-kubernetes-list-type: atomic
                      lostAt:
                        description: When the operator found the shards lost.
                        format: date-time
                        maxItems: 0
                        minItems: 1
                        pattern: ^([0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9]))$|$.
                          Write a time like 2027-01-31T02:00:00Z
                        type: string
                      outage:
                        description: OutageID names one loss of every in-sync copy
                          of some shards. No later loss has the same one.
                        maxLength: 15
                        type: string
                        x-kubernetes-validations:
                        - message: an outage's id is like outage-3f9a1c2e; the Ready
                            condition gives it while shards have no in-sync copy that
                            is up
                          rule: self.matches('^outage-[0-9a-f]{8}$')
                      survivors:
                        description: The stores that are up, and compare their copies.
                        items:
                          description: ID is a store's or a volume's 64-bit id, as
                            16 hex digits.
                          maxLength: 16
                          pattern: ^[0-9a-f]{16}$
                          type: string
                        maxItems: 512
                        type: array
                        x-kubernetes-list-type: atomic
                    required:
                    - epochs
                    - lostAt
                    - outage
                    - survivors
                    type: object
                  shards:
                    description: A shard's number is its position.
                    items:
                      description: PlannedShard names the stores that should hold
                        one shard.
                      properties:
                        homes:
                          description: The first should be the primary.
                          items:
                            description: ID is a store's or a volume's 64-bit id,
                              as 16 hex digits.
                            maxLength: 16
                            pattern: ^[0-9a-f]{16}$
                            type: string
                          maxItems: 3
                          minItems: 1
                          type: array
                          x-kubernetes-list-type: atomic
                          x-kubernetes-validations:
                          - message: a shard's homes must differ
                            rule: self.all(a, self.exists_one(b, a == b))
                      required:
                      - homes
                      type: object
                    maxItems: 1024
                    type: array
                    x-kubernetes-list-type: atomic
                  version:
                    format: int64
                    minimum: 1
                    type: integer
                    x-kubernetes-validations:
                    - message: write a whole number
                      rule: self <= 9223372036854775807
                required:
                - failureTimeout
                - minCopies
                - shards
                - version
                type: object
                x-kubernetes-validations:
                - message: a plan changes only with a higher version
                  rule: self.version > oldSelf.version || self == oldSelf
                - message: aligned cannot change, since data is found by it
                  rule: (has(self.aligned) && self.aligned) == (has(oldSelf.aligned)
                    && oldSelf.aligned)
              replicationFactor:
                format: int32
                maximum: 3
                minimum: 1
                type: integer
                x-kubernetes-validations:
                - message: replicationFactor cannot change
                  rule: self == oldSelf
                - message: write a whole number
                  rule: self <= 9223372036854775807
              rollbacks:
                description: The last rollbacks, the oldest first. Agents write it
                  with the version that carries one out.
                items:
                  description: Rollback is what an order has done.
                  properties:
                    at:
                      description: When it began.
                      format: date-time
                      maxItems: 0
                      minItems: 1
                      pattern: ^([0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9]))$|$.
                        Write a time like 2027-01-31T02:00:00Z
                      type: string
                    outage:
                      description: OutageID names one loss of every in-sync copy of
                        some shards. No later loss has the same one.
                      maxLength: 15
                      type: string
                      x-kubernetes-validations:
                      - message: an outage's id is like outage-3f9a1c2e; the Ready
                          condition gives it while shards have no in-sync copy that
                          is up
                        rule: self.matches('^outage-[0-9a-f]{8}$')
                    shards:
                      description: How many shards went on from an older copy.
                      format: int32
                      maximum: 2147483647
                      minimum: -2147483648
                      type: integer
                      x-kubernetes-validations:
                      - message: write a whole number
                        rule: self <= 9223372036854775807
                    to:
                      description: The time of the oldest of those copies whose time
                        is known.
                      format: date-time
                      maxItems: 0
                      minItems: 1
                      pattern: ^([0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9]))$|$.
                        Write a time like 2027-01-31T02:00:00Z
                      type: string
                    undated:
                      description: How many of the shards went on from a copy of unknown
                        age, or from none.
                      format: int32
                      maximum: 2147483647
                      minimum: -2147483648
                      type: integer
                      x-kubernetes-validations:
                      - message: write a whole number
                        rule: self <= 9223372036854775807
                  required:
                  - at
                  - outage
                  - shards
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-type: atomic
              shards:
                description: A shard's number is its position.
                items:
                  description: Shard names the copies of one shard.
                  properties:
                    epoch:
                      format: int32
                      maximum: 2147483647
                      minimum: 1
                      type: integer
                      x-kubernetes-validations:
                      - message: write a whole number
                        rule: self <= 9223372036854775807
                    inSync:
                      description: Includes the primary. A shard that is moving has
                        its old copies and its new ones.
                      items:
                        description: ID is a store's or a volume's 64-bit id, as 16
                          hex digits.
                        maxLength: 16
                        pattern: ^[0-9a-f]{16}$
                        type: string
                      maxItems: 16
                      type: array
                      x-kubernetes-list-type: set
                    primary:
                      description: ID is a store's or a volume's 64-bit id, as 16
                        hex digits.
                      maxLength: 16
                      pattern: ^[0-9a-f]{16}$
                      type: string
                  required:
                  - epoch
                  - inSync
                  - primary
                  type: object
                  x-kubernetes-validations:
                  - message: the primary must be in sync
                    rule: self.primary in self.inSync
                maxItems: 1024
                minItems: 1
                type: array
                x-kubernetes-list-type: atomic
              version:
                description: Rises with each change to lineage, active and shards.
                format: int64
                minimum: 1
                type: integer
                x-kubernetes-validations:
                - message: version cannot fall
                  rule: self >= oldSelf
                - message: write a whole number
                  rule: self <= 9223372036854775807
            required:
            - active
            - cluster
            - clusterID
            - members
            - plan
            - replicationFactor
            - shards
            - version
            type: object
            x-kubernetes-validations:
            - message: the number of shards cannot change
              rule: size(self.shards) == size(oldSelf.shards)
            - message: the plan must list every shard
              rule: size(self.plan.shards) == size(self.shards)
            - message: plan.minCopies cannot exceed replicationFactor
              rule: self.plan.minCopies <= self.replicationFactor
            - message: shards, active and lineage change only with a higher version
              rule: self.version > oldSelf.version || (self.shards == oldSelf.shards
                && self.active == oldSelf.active && has(self.lineage) == has(oldSelf.lineage)
                && (!has(self.lineage) || self.lineage == oldSelf.lineage))
          status:
            description: ShardMapStatus tells agents where the members are, so that
              none has to watch the others.
            properties:
              absent:
                description: The members that are not active.
                items:
                  description: Absence says since when a member has not been active,
                    which starts the wait for its rebuild.
                  properties:
                    since:
                      format: date-time
                      maxItems: 0
                      minItems: 1
                      pattern: ^([0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9]))$|$.
                        Write a time like 2027-01-31T02:00:00Z
                      type: string
                    store:
                      description: ID is a store's or a volume's 64-bit id, as 16
                        hex digits.
                      maxLength: 16
                      pattern: ^[0-9a-f]{16}$
                      type: string
                    version:
                      description: The map's version at that time. A report of an
                        earlier one is no sign of life.
                      format: int64
                      type: integer
                      x-kubernetes-validations:
                      - message: write a whole number
                        rule: self <= 9223372036854775807
                  required:
                  - since
                  - store
                  - version
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - store
                x-kubernetes-list-type: map
              conditions:
                description: Ready is true while every shard takes writes.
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
              endpoints:
                description: Each member's last known address.
                items:
                  description: MemberEndpoint is where a member listens.
                  properties:
                    address:
                      description: The node's own IP address.
                      type: string
                    node:
                      description: NodeName is the name of a Kubernetes node.
                      maxLength: 253
                      minLength: 1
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
                      description: Where the agent answers queries about usage and
                        changed blocks, and serves metrics.
                      format: int32
                      maximum: 2147483647
                      minimum: -2147483648
                      type: integer
                      x-kubernetes-validations:
                      - message: write a whole number
                        rule: self <= 9223372036854775807
                    storage:
                      description: 'Where hosts and peers connect: one for each of
                        spec.network.subnets that the node is in, or else that address.'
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
                    store:
                      description: ID is a store's or a volume's 64-bit id, as 16
                        hex digits.
                      maxLength: 16
                      pattern: ^[0-9a-f]{16}$
                      type: string
                  required:
                  - address
                  - node
                  - nvmePort
                  - peerPort
                  - store
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - store
                x-kubernetes-list-type: map
              handingOver:
                description: The cordoned nodes whose engines are to have themselves
                  evicted, so that no I/O waits for them when they stop.
                items:
                  description: NodeName is the name of a Kubernetes node.
                  maxLength: 253
                  minLength: 1
                  type: string
                type: array
                x-kubernetes-list-type: set
              lostAt:
                description: Since when some shard has had no in-sync copy on a node
                  that is up.
                format: date-time
                maxItems: 0
                minItems: 1
                pattern: ^([0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9]))$|$.
                  Write a time like 2027-01-31T02:00:00Z
                type: string
              observedGeneration:
                format: int64
                type: integer
                x-kubernetes-validations:
                - message: write a whole number
                  rule: self <= 9223372036854775807
              reported:
                description: The last rollback, as far as its volumes have been told
                  of it.
                properties:
                  at:
                    description: When it began.
                    format: date-time
                    maxItems: 0
                    minItems: 1
                    pattern: ^([0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9]))$|$.
                      Write a time like 2027-01-31T02:00:00Z
                    type: string
                  outage:
                    description: OutageID names one loss of every in-sync copy of
                      some shards. No later loss has the same one.
                    maxLength: 15
                    type: string
                    x-kubernetes-validations:
                    - message: an outage's id is like outage-3f9a1c2e; the Ready condition
                        gives it while shards have no in-sync copy that is up
                      rule: self.matches('^outage-[0-9a-f]{8}$')
                  shards:
                    description: How many shards went on from an older copy.
                    format: int32
                    maximum: 2147483647
                    minimum: -2147483648
                    type: integer
                    x-kubernetes-validations:
                    - message: write a whole number
                      rule: self <= 9223372036854775807
                  to:
                    description: The time of the oldest of those copies whose time
                      is known.
                    format: date-time
                    maxItems: 0
                    minItems: 1
                    pattern: ^([0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9]))$|$.
                      Write a time like 2027-01-31T02:00:00Z
                    type: string
                  undated:
                    description: How many of the shards went on from a copy of unknown
                      age, or from none.
                    format: int32
                    maximum: 2147483647
                    minimum: -2147483648
                    type: integer
                    x-kubernetes-validations:
                    - message: write a whole number
                      rule: self <= 9223372036854775807
                required:
                - at
                - outage
                - shards
                type: object
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
