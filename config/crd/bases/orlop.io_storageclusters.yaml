---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: storageclusters.orlop.io
spec:
  group: orlop.io
  names:
    categories:
    - orlop
    kind: StorageCluster
    listKind: StorageClusterList
    plural: storageclusters
    singular: storagecluster
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.replicationFactor
      name: Copies
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Healthy")].status
      name: Healthy
      type: string
    - jsonPath: .status.conditions[?(@.type=="Configured")].status
      name: Configured
      type: string
    - jsonPath: .status.conditions[?(@.type=="UpToDate")].status
      name: Up-to-date
      type: string
    - jsonPath: .status.conditions[?(@.type=="PoolFull")].status
      name: Full
      type: string
    - jsonPath: .status.observedAt
      name: Observed
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      type: string
    - jsonPath: .status.problems[0].message
      name: Problem
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: StorageCluster pools the drives of a set of nodes. Only one is
          active in a Kubernetes cluster.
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
            default: {}
            description: StorageClusterSpec says which nodes and drives make up the
              pool.
            properties:
              abandonNodesAcceptingDataLoss:
                description: |-
                  Nodes that are down and will not return. A shard's one remaining copy then goes on without them,
                  although nothing has checked it. If its drives lack writes that it once had, those are lost.
                items:
                  description: NodeName is the name of a Kubernetes node.
                  maxLength: 253
                  minLength: 1
                  type: string
                maxItems: 256
                type: array
                x-kubernetes-list-type: set
              accelerator:
                description: |-
                  Whether a card does a node's dense compression. The default is off. A node without a working one uses its
                  CPU, and with required it is named in the Configured condition.
                enum:
                - "off"
                - preferred
                - required
                - false
                x-kubernetes-preserve-unknown-fields: true
              adopt:
                description: |-
                  The id of the Orlop cluster that the drives already hold. Its map and volumes are brought back
                  from them, each volume with a retained PersistentVolume.
                maxLength: 36
                type: string
                x-kubernetes-validations:
                - message: adopt must be a cluster's id, a UUID in lower case; the
                    Configured condition names the one on the drives
                  rule: self.matches('^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$')
              cores:
                default: 1
                description: How many cores each engine serves I/O on. A change restarts
                  the node pods one by one.
                format: int32
                maximum: 16
                minimum: 1
                type: integer
                x-kubernetes-validations:
                - message: write a whole number
                  rule: self <= 9223372036854775807
              cpu:
                allOf:
                - exclusiveMinimum: true
                  minimum: 0
                description: 'The CPU request and limit of each engine, where it is
                  not to be a whole CPU for each core: from 100m to 256.'
                maxItems: 0
                maxLength: 24
                maxProperties: 0
                maximum: 256
                minItems: 1
                minProperties: 1
                minimum: 0.1
                not:
                  enum:
                  - true
                  - false
                pattern: ^(([1-9][0-9]{2,4}|1[0-9]{5}|2[0-4][0-9]{4}|25[0-5][0-9]{3}|256000)m|0?\.[1-9][0-9]*|([1-9][0-9]?|1[0-9]{2}|2[0-4][0-9]|25[0-5])(\.[0-9]*)?|256(\.0*)?)$|$.
                  The cpu must be from 100m to 256, written like 500m, 0.5 or 2
                x-kubernetes-preserve-unknown-fields: true
              driveFormat:
                description: |-
                  Orders the nodes to convert drives of an earlier format to this one. That cannot be undone, and removing the
                  field does not take the order back. A new cluster needs none.
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
                x-kubernetes-validations:
                - message: driveFormat can only be 2, which converts the drives for
                    good; to put that off, leave it out
                  rule: self == 2
                - message: write a whole number
                  rule: self <= 9223372036854775807
              driver:
                description: With vfio, SPDK's own driver takes the selected NVMe
                  drives from the kernel's, which is the default.
                enum:
                - kernel
                - vfio
                type: string
              drives:
                description: The drives to claim on each node. With none, drives are
                  only listed.
                properties:
                  cache:
                    description: 'Drives for the write log: [{auto: true}] picks suitable
                      ones. With none, the log takes a slice of the capacity drives.'
                    items:
                      description: |-
                        DriveSelector matches the drives that meet all of its fields. In patterns, * stands for any text
                        and ? for one character. A drive that may be another driver's volume, such as an EBS volume or a
                        virtual disk, is selected only by its own serial number or link, written whole. A partition beside
                        one that is in use, as on the boot disk, is selected only by its whole path.
                      minProperties: 1
                      properties:
                        auto:
                          description: |-
                            True matches only the models that are known for low latency and high endurance, such as Optane. As a
                            cache selector it may match nothing, and it never takes a node's last capacity drives.
                          type: boolean
                          x-kubernetes-validations:
                          - message: auto can only be true; leave it out instead
                            rule: self
                        file:
                          description: A file on the node to use as a drive, for trials.
                          properties:
                            path:
                              description: The file's path on the node, inside a folder.
                              maxLength: 400
                              type: string
                              x-kubernetes-validations:
                              - message: path must be an absolute path to a file in
                                  a folder, like /var/lib/orlop/capacity.img, with
                                  no colon or .. in it
                                rule: self.startsWith('/') && !self.endsWith('/')
                                  && self.lastIndexOf('/') > 1 && !self.contains(':')
                                  && !self.contains('/../')
                            size:
                              anyOf:
                              - type: integer
                              - type: string
                              description: The size to make it with. A file that exists
                                keeps its size.
                              maxLength: 24
                              pattern: ^([+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?)$|$.
                                Write it like 512Mi or 2T, with no B and no space
                              x-kubernetes-int-or-string: true
                          required:
                          - path
                          - size
                          type: object
                          x-kubernetes-validations:
                          - fieldPath: .size
                            message: size must be from 256Mi to 16Ti, written like
                              10Gi
                            rule: '[self.size].all(s, !isQuantity(string(s)) || quantity(string(s)).asApproximateFloat()
                              >= 268435456.0 && quantity(string(s)).asApproximateFloat()
                              <= 17592186044416.0)'
                        maxSize:
                          anyOf:
                          - type: integer
                          - type: string
                          description: The greatest size.
                          maxLength: 24
                          pattern: ^([+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?)$|$.
                            Write it like 512Mi or 2T, with no B and no space
                          x-kubernetes-int-or-string: true
                        minSize:
                          anyOf:
                          - type: integer
                          - type: string
                          description: The least size.
                          maxLength: 24
                          pattern: ^([+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?)$|$.
                            Write it like 512Mi or 2T, with no B and no space
                          x-kubernetes-int-or-string: true
                        model:
                          description: A pattern for the model.
                          maxLength: 256
                          minLength: 1
                          type: string
                        path:
                          description: |-
                            A pattern for a link under /dev/disk, or for the kernel's name, such as /dev/sdb. Only a
                            selector with a path matches partitions.
                          maxLength: 400
                          type: string
                          x-kubernetes-validations:
                          - message: 'path must start with /dev/; to use a file, write
                              file: {path: ..., size: ...}'
                            rule: self.startsWith('/dev/')
                        rotational:
                          description: True for spinning drives, false for flash.
                          type: boolean
                        serial:
                          description: A pattern for the serial number.
                          maxLength: 256
                          minLength: 1
                          type: string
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
                      type: object
                      x-kubernetes-validations:
                      - message: file cannot be combined with other fields; give it
                          a list item of its own
                        rule: '!has(self.file) || !(has(self.model) || has(self.serial)
                          || has(self.path) || has(self.minSize) || has(self.maxSize)
                          || has(self.transport) || has(self.rotational) || has(self.auto))'
                      - fieldPath: .minSize
                        message: minSize is in bytes, and must be at least 1M. Write
                          a size like 900Gi or 900M; a small m means thousandths
                        rule: '!has(self.minSize) || [self.minSize].all(s, !isQuantity(string(s))
                          || quantity(string(s)).asApproximateFloat() == 0.0 || quantity(string(s)).asApproximateFloat()
                          >= 1e6)'
                      - fieldPath: .maxSize
                        message: maxSize is in bytes, and must be at least 1M. Write
                          a size like 900Gi or 900M; a small m means thousandths
                        rule: '!has(self.maxSize) || [self.maxSize].all(s, !isQuantity(string(s))
                          || quantity(string(s)).asApproximateFloat() >= 1e6)'
                      - fieldPath: .minSize
                        message: minSize is above maxSize, so this matches no drive.
                          Swap them, or check their units
                        rule: '!has(self.minSize) || !has(self.maxSize) || [self.minSize].all(a,
                          [self.maxSize].all(b, !isQuantity(string(a)) || !isQuantity(string(b))
                          || quantity(string(a)).asApproximateFloat() <= quantity(string(b)).asApproximateFloat()))'
                    maxItems: 8
                    type: array
                    x-kubernetes-list-type: atomic
                  capacity:
                    description: Drives for the data.
                    items:
                      description: |-
                        DriveSelector matches the drives that meet all of its fields. In patterns, * stands for any text
                        and ? for one character. A drive that may be another driver's volume, such as an EBS volume or a
                        virtual disk, is selected only by its own serial number or link, written whole. A partition beside
                        one that is in use, as on the boot disk, is selected only by its whole path.
                      minProperties: 1
                      properties:
                        auto:
                          description: |-
                            True matches only the models that are known for low latency and high endurance, such as Optane. As a
                            cache selector it may match nothing, and it never takes a node's last capacity drives.
                          type: boolean
                          x-kubernetes-validations:
                          - message: auto can only be true; leave it out instead
                            rule: self
                        file:
                          description: A file on the node to use as a drive, for trials.
                          properties:
                            path:
                              description: The file's path on the node, inside a folder.
                              maxLength: 400
                              type: string
                              x-kubernetes-validations:
                              - message: path must be an absolute path to a file in
                                  a folder, like /var/lib/orlop/capacity.img, with
                                  no colon or .. in it
                                rule: self.startsWith('/') && !self.endsWith('/')
                                  && self.lastIndexOf('/') > 1 && !self.contains(':')
                                  && !self.contains('/../')
                            size:
                              anyOf:
                              - type: integer
                              - type: string
                              description: The size to make it with. A file that exists
                                keeps its size.
                              maxLength: 24
                              pattern: ^([+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?)$|$.
                                Write it like 512Mi or 2T, with no B and no space
                              x-kubernetes-int-or-string: true
                          required:
                          - path
                          - size
                          type: object
                          x-kubernetes-validations:
                          - fieldPath: .size
                            message: size must be from 256Mi to 16Ti, written like
                              10Gi
                            rule: '[self.size].all(s, !isQuantity(string(s)) || quantity(string(s)).asApproximateFloat()
                              >= 268435456.0 && quantity(string(s)).asApproximateFloat()
                              <= 17592186044416.0)'
                        maxSize:
                          anyOf:
                          - type: integer
                          - type: string
                          description: The greatest size.
                          maxLength: 24
                          pattern: ^([+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?)$|$.
                            Write it like 512Mi or 2T, with no B and no space
                          x-kubernetes-int-or-string: true
                        minSize:
                          anyOf:
                          - type: integer
                          - type: string
                          description: The least size.
                          maxLength: 24
                          pattern: ^([+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?)$|$.
                            Write it like 512Mi or 2T, with no B and no space
                          x-kubernetes-int-or-string: true
                        model:
                          description: A pattern for the model.
                          maxLength: 256
                          minLength: 1
                          type: string
                        path:
                          description: |-
                            A pattern for a link under /dev/disk, or for the kernel's name, such as /dev/sdb. Only a
                            selector with a path matches partitions.
                          maxLength: 400
                          type: string
                          x-kubernetes-validations:
                          - message: 'path must start with /dev/; to use a file, write
                              file: {path: ..., size: ...}'
                            rule: self.startsWith('/dev/')
                        rotational:
                          description: True for spinning drives, false for flash.
                          type: boolean
                        serial:
                          description: A pattern for the serial number.
                          maxLength: 256
                          minLength: 1
                          type: string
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
                      type: object
                      x-kubernetes-validations:
                      - message: file cannot be combined with other fields; give it
                          a list item of its own
                        rule: '!has(self.file) || !(has(self.model) || has(self.serial)
                          || has(self.path) || has(self.minSize) || has(self.maxSize)
                          || has(self.transport) || has(self.rotational) || has(self.auto))'
                      - fieldPath: .minSize
                        message: minSize is in bytes, and must be at least 1M. Write
                          a size like 900Gi or 900M; a small m means thousandths
                        rule: '!has(self.minSize) || [self.minSize].all(s, !isQuantity(string(s))
                          || quantity(string(s)).asApproximateFloat() == 0.0 || quantity(string(s)).asApproximateFloat()
                          >= 1e6)'
                      - fieldPath: .maxSize
                        message: maxSize is in bytes, and must be at least 1M. Write
                          a size like 900Gi or 900M; a small m means thousandths
                        rule: '!has(self.maxSize) || [self.maxSize].all(s, !isQuantity(string(s))
                          || quantity(string(s)).asApproximateFloat() >= 1e6)'
                      - fieldPath: .minSize
                        message: minSize is above maxSize, so this matches no drive.
                          Swap them, or check their units
                        rule: '!has(self.minSize) || !has(self.maxSize) || [self.minSize].all(a,
                          [self.maxSize].all(b, !isQuantity(string(a)) || !isQuantity(string(b))
                          || quantity(string(a)).asApproximateFloat() <= quantity(string(b)).asApproximateFloat()))'
                    maxItems: 64
                    type: array
                    x-kubernetes-list-type: atomic
                type: object
                x-kubernetes-validations:
                - message: a cache drive holds only the write log; select capacity
                    drives too
                  rule: '!has(self.cache) || size(self.cache) == 0 || (has(self.capacity)
                    && size(self.capacity) > 0)'
              failureDomain:
                description: |-
                  A node label, such as topology.kubernetes.io/zone. Nodes with one value of it hold at most one
                  copy of a block between them. By default each node is its own domain.
                maxLength: 317
                type: string
                x-kubernetes-validations:
                - message: failureDomain must be the key of a node label, like topology.kubernetes.io/zone
                  rule: self.matches('^(([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$')
              failureTimeout:
                default: 3s
                description: How long a node may be silent before the others go on
                  without it.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: failureTimeout must be from 1s to 10m, written like 3s
                    or 1m30s
                  rule: self.matches('^([0-9]+([.][0-9]+)?(ms|s|m|h))+$') && duration(self)
                    >= duration('1s') && duration(self) <= duration('10m')
              hugepages:
                description: The engines' memory comes from 2 MiB hugepages, which
                  each node must have set aside.
                type: boolean
              memory:
                anyOf:
                - type: integer
                - type: string
                description: |-
                  The bound on each engine's memory. The default is 1Gi, and where a node has over 1 TiB of capacity drives,
                  150 MB more for each TB of the largest node.
                maxLength: 24
                pattern: ^([+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?)$|$.
                  Write it like 512Mi or 2T, with no B and no space
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: memory must be from 256Mi to 1Ti, written like 512Mi or
                    2Gi
                  rule: isQuantity(string(self)) && !quantity(string(self)).isLessThan(quantity('256Mi'))
                    && !quantity(string(self)).isGreaterThan(quantity('1Ti'))
              minCopies:
                description: A shard with fewer in-sync copies takes no writes. The
                  default is 2 with three copies, and otherwise 1.
                format: int32
                maximum: 2147483647
                minimum: 1
                type: integer
                x-kubernetes-validations:
                - message: write a whole number
                  rule: self <= 9223372036854775807
              network:
                description: Network says how hosts and engines reach engines.
                properties:
                  rdma:
                    description: Hosts attach by RDMA where both ends have it, unless
                      they need TLS.
                    type: boolean
                  subnets:
                    description: One or two subnets that carry all storage traffic.
                      By default the nodes' own addresses do.
                    items:
                      maxLength: 49
                      type: string
                      x-kubernetes-validations:
                      - message: write a subnet like 10.1.0.0/24 or fd00:1::/64
                        rule: isCIDR(self)
                    maxItems: 2
                    type: array
                    x-kubernetes-list-type: set
                type: object
              nodeOverrides:
                description: Nodes whose drives are selected in another way.
                items:
                  description: NodeOverride replaces spec.drives, whole, for one node.
                  properties:
                    drives:
                      description: The drives to claim on this node. With none, the
                        node stores nothing.
                      properties:
                        cache:
                          description: 'Drives for the write log: [{auto: true}] picks
                            suitable ones. With none, the log takes a slice of the
                            capacity drives.'
                          items:
                            description: |-
                              DriveSelector matches the drives that meet all of its fields. In patterns, * stands for any text
                              and ? for one character. A drive that may be another driver's volume, such as an EBS volume or a
                              virtual disk, is selected only by its own serial number or link, written whole. A partition beside
                              one that is in use, as on the boot disk, is selected only by its whole path.
                            minProperties: 1
                            properties:
                              auto:
                                description: |-
                                  True matches only the models that are known for low latency and high endurance, such as Optane. As a
                                  cache selector it may match nothing, and it never takes a node's last capacity drives.
                                type: boolean
                                x-kubernetes-validations:
                                - message: auto can only be true; leave it out instead
                                  rule: self
                              file:
                                description: A file on the node to use as a drive,
                                  for trials.
                                properties:
                                  path:
                                    description: The file's path on the node, inside
                                      a folder.
                                    maxLength: 400
                                    type: string
                                    x-kubernetes-validations:
                                    - message: path must be an absolute path to a
                                        file in a folder, like /var/lib/orlop/capacity.img,
                                        with no colon or .. in it
                                      rule: self.startsWith('/') && !self.endsWith('/')
                                        && self.lastIndexOf('/') > 1 && !self.contains(':')
                                        && !self.contains('/../')
                                  size:
                                    anyOf:
                                    - type: integer
                                    - type: string
                                    description: The size to make it with. A file
                                      that exists keeps its size.
                                    maxLength: 24
                                    pattern: ^([+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?)$|$.
                                      Write it like 512Mi or 2T, with no B and no
                                      space
                                    x-kubernetes-int-or-string: true
                                required:
                                - path
                                - size
                                type: object
                                x-kubernetes-validations:
                                - fieldPath: .size
                                  message: size must be from 256Mi to 16Ti, written
                                    like 10Gi
                                  rule: '[self.size].all(s, !isQuantity(string(s))
                                    || quantity(string(s)).asApproximateFloat() >=
                                    268435456.0 && quantity(string(s)).asApproximateFloat()
                                    <= 17592186044416.0)'
                              maxSize:
                                anyOf:
                                - type: integer
                                - type: string
                                description: The greatest size.
                                maxLength: 24
                                pattern: ^([+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?)$|$.
                                  Write it like 512Mi or 2T, with no B and no space
                                x-kubernetes-int-or-string: true
                              minSize:
                                anyOf:
                                - type: integer
                                - type: string
                                description: The least size.
                                maxLength: 24
                                pattern: ^([+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?)$|$.
                                  Write it like 512Mi or 2T, with no B and no space
                                x-kubernetes-int-or-string: true
                              model:
                                description: A pattern for the model.
                                maxLength: 256
                                minLength: 1
                                type: string
                              path:
                                description: |-
                                  A pattern for a link under /dev/disk, or for the kernel's name, such as /dev/sdb. Only a
                                  selector with a path matches partitions.
                                maxLength: 400
                                type: string
                                x-kubernetes-validations:
                                - message: 'path must start with /dev/; to use a file,
                                    write file: {path: ..., size: ...}'
                                  rule: self.startsWith('/dev/')
                              rotational:
                                description: True for spinning drives, false for flash.
                                type: boolean
                              serial:
                                description: A pattern for the serial number.
                                maxLength: 256
                                minLength: 1
                                type: string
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
                            type: object
                            x-kubernetes-validations:
                            - message: file cannot be combined with other fields;
                                give it a list item of its own
                              rule: '!has(self.file) || !(has(self.model) || has(self.serial)
                                || has(self.path) || has(self.minSize) || has(self.maxSize)
                                || has(self.transport) || has(self.rotational) ||
                                has(self.auto))'
                            - fieldPath: .minSize
                              message: minSize is in bytes, and must be at least 1M.
                                Write a size like 900Gi or 900M; a small m means thousandths
                              rule: '!has(self.minSize) || [self.minSize].all(s, !isQuantity(string(s))
                                || quantity(string(s)).asApproximateFloat() == 0.0
                                || quantity(string(s)).asApproximateFloat() >= 1e6)'
                            - fieldPath: .maxSize
                              message: maxSize is in bytes, and must be at least 1M.
                                Write a size like 900Gi or 900M; a small m means thousandths
                              rule: '!has(self.maxSize) || [self.maxSize].all(s, !isQuantity(string(s))
                                || quantity(string(s)).asApproximateFloat() >= 1e6)'
                            - fieldPath: .minSize
                              message: minSize is above maxSize, so this matches no
                                drive. Swap them, or check their units
                              rule: '!has(self.minSize) || !has(self.maxSize) || [self.minSize].all(a,
                                [self.maxSize].all(b, !isQuantity(string(a)) || !isQuantity(string(b))
                                || quantity(string(a)).asApproximateFloat() <= quantity(string(b)).asApproximateFloat()))'
                          maxItems: 8
                          type: array
                          x-kubernetes-list-type: atomic
                        capacity:
                          description: Drives for the data.
                          items:
                            description: |-
                              DriveSelector matches the drives that meet all of its fields. In patterns, * stands for any text
                              and ? for one character. A drive that may be another driver's volume, such as an EBS volume or a
                              virtual disk, is selected only by its own serial number or link, written whole. A partition beside
                              one that is in use, as on the boot disk, is selected only by its whole path.
                            minProperties: 1
                            properties:
                              auto:
                                description: |-
                                  True matches only the models that are known for low latency and high endurance, such as Optane. As a
                                  cache selector it may match nothing, and it never takes a node's last capacity drives.
                                type: boolean
                                x-kubernetes-validations:
                                - message: auto can only be true; leave it out instead
                                  rule: self
                              file:
                                description: A file on the node to use as a drive,
                                  for trials.
                                properties:
                                  path:
                                    description: The file's path on the node, inside
                                      a folder.
                                    maxLength: 400
                                    type: string
                                    x-kubernetes-validations:
                                    - message: path must be an absolute path to a
                                        file in a folder, like /var/lib/orlop/capacity.img,
                                        with no colon or .. in it
                                      rule: self.startsWith('/') && !self.endsWith('/')
                                        && self.lastIndexOf('/') > 1 && !self.contains(':')
                                        && !self.contains('/../')
                                  size:
                                    anyOf:
                                    - type: integer
                                    - type: string
                                    description: The size to make it with. A file
                                      that exists keeps its size.
                                    maxLength: 24
                                    pattern: ^([+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?)$|$.
                                      Write it like 512Mi or 2T, with no B and no
                                      space
                                    x-kubernetes-int-or-string: true
                                required:
                                - path
                                - size
                                type: object
                                x-kubernetes-validations:
                                - fieldPath: .size
                                  message: size must be from 256Mi to 16Ti, written
                                    like 10Gi
                                  rule: '[self.size].all(s, !isQuantity(string(s))
                                    || quantity(string(s)).asApproximateFloat() >=
                                    268435456.0 && quantity(string(s)).asApproximateFloat()
                                    <= 17592186044416.0)'
                              maxSize:
                                anyOf:
                                - type: integer
                                - type: string
                                description: The greatest size.
                                maxLength: 24
                                pattern: ^([+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?)$|$.
                                  Write it like 512Mi or 2T, with no B and no space
                                x-kubernetes-int-or-string: true
                              minSize:
                                anyOf:
                                - type: integer
                                - type: string
                                description: The least size.
                                maxLength: 24
                                pattern: ^([+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?)$|$.
                                  Write it like 512Mi or 2T, with no B and no space
                                x-kubernetes-int-or-string: true
                              model:
                                description: A pattern for the model.
                                maxLength: 256
                                minLength: 1
                                type: string
                              path:
                                description: |-
                                  A pattern for a link under /dev/disk, or for the kernel's name, such as /dev/sdb. Only a
                                  selector with a path matches partitions.
                                maxLength: 400
                                type: string
                                x-kubernetes-validations:
                                - message: 'path must start with /dev/; to use a file,
                                    write file: {path: ..., size: ...}'
                                  rule: self.startsWith('/dev/')
                              rotational:
                                description: True for spinning drives, false for flash.
                                type: boolean
                              serial:
                                description: A pattern for the serial number.
                                maxLength: 256
                                minLength: 1
                                type: string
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
                            type: object
                            x-kubernetes-validations:
                            - message: file cannot be combined with other fields;
                                give it a list item of its own
                              rule: '!has(self.file) || !(has(self.model) || has(self.serial)
                                || has(self.path) || has(self.minSize) || has(self.maxSize)
                                || has(self.transport) || has(self.rotational) ||
                                has(self.auto))'
                            - fieldPath: .minSize
                              message: minSize is in bytes, and must be at least 1M.
                                Write a size like 900Gi or 900M; a small m means thousandths
                              rule: '!has(self.minSize) || [self.minSize].all(s, !isQuantity(string(s))
                                || quantity(string(s)).asApproximateFloat() == 0.0
                                || quantity(string(s)).asApproximateFloat() >= 1e6)'
                            - fieldPath: .maxSize
                              message: maxSize is in bytes, and must be at least 1M.
                                Write a size like 900Gi or 900M; a small m means thousandths
                              rule: '!has(self.maxSize) || [self.maxSize].all(s, !isQuantity(string(s))
                                || quantity(string(s)).asApproximateFloat() >= 1e6)'
                            - fieldPath: .minSize
                              message: minSize is above maxSize, so this matches no
                                drive. Swap them, or check their units
                              rule: '!has(self.minSize) || !has(self.maxSize) || [self.minSize].all(a,
                                [self.maxSize].all(b, !isQuantity(string(a)) || !isQuantity(string(b))
                                || quantity(string(a)).asApproximateFloat() <= quantity(string(b)).asApproximateFloat()))'
                          maxItems: 64
                          type: array
                          x-kubernetes-list-type: atomic
                      type: object
                      x-kubernetes-validations:
                      - message: a cache drive holds only the write log; select capacity
                          drives too
                        rule: '!has(self.cache) || size(self.cache) == 0 || (has(self.capacity)
                          && size(self.capacity) > 0)'
                    name:
                      description: The node's name.
                      maxLength: 253
                      minLength: 1
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 256
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              nodeSelector:
                additionalProperties:
                  type: string
                description: The labels that a storage node must have. Empty selects
                  every node.
                maxProperties: 64
                type: object
              overcommitPercent:
                description: |-
                  The most that the sizes of all volumes' copies may add up to, in percent of the pool's usable space.
                  By default there is no limit.
                format: int32
                maximum: 1000000
                minimum: 1
                type: integer
                x-kubernetes-validations:
                - message: write a whole number
                  rule: self <= 9223372036854775807
              polling:
                description: The engines never sleep. That saves the time to wake,
                  and takes all of each core.
                type: boolean
              rebuildAfter:
                default: 10m
                description: How long a node may be away before its copies are rebuilt
                  on other nodes.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: rebuildAfter must be from 1s to 8760h, written like 10m
                    or 1h30m; a day is 24h
                  rule: self.matches('^([0-9]+([.][0-9]+)?(ms|s|m|h))+$') && duration(self)
                    >= duration('1s') && duration(self) <= duration('8760h')
              replicationFactor:
                default: 3
                description: How many nodes hold a copy of each block, unless a StorageClass
                  says otherwise. Fixed once the cluster has formed.
                format: int32
                maximum: 3
                minimum: 1
                type: integer
                x-kubernetes-validations:
                - message: write a whole number
                  rule: self <= 9223372036854775807
              rollBackAcceptingDataLoss:
                description: |-
                  Outages, by the id that the Ready condition gives, whose nodes are gone for good. Shards that had all their
                  in-sync copies there go on from the newest copy that is left, or empty, and lose what was written since.
                items:
                  description: OutageID names one loss of every in-sync copy of some
                    shards. No later loss has the same one.
                  maxLength: 15
                  type: string
                  x-kubernetes-validations:
                  - message: an outage's id is like outage-3f9a1c2e; the Ready condition
                      gives it while shards have no in-sync copy that is up
                    rule: self.matches('^outage-[0-9a-f]{8}$')
                maxItems: 16
                type: array
                x-kubernetes-list-type: set
              scrub:
                default: {}
                description: When and how fast each node reads its data back, to find
                  and repair damage.
                properties:
                  at:
                    description: Once this time has come, each node whose last scrub
                      began before it starts another.
                    format: date-time
                    maxItems: 0
                    minItems: 1
                    pattern: ^([0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9]))$|$.
                      Write a time like 2027-01-31T02:00:00Z
                    type: string
                  enabled:
                    default: true
                    description: With false, a node scrubs only for the sake of "at".
                    type: boolean
                  interval:
                    default: 168h
                    description: From the start of one scrub to that of the next.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: 'interval must be from 1s to 8760h, written like 12h;
                        a week is 168h; to turn scrubs off, set enabled: false'
                      rule: self.matches('^([0-9]+([.][0-9]+)?(ms|s|m|h))+$') && duration(self)
                        >= duration('1s') && duration(self) <= duration('8760h')
                  rate:
                    anyOf:
                    - type: integer
                    - type: string
                    default: 32Mi
                    description: |-
                      The most bytes that a node's scrub reads in a second. Only the default is no limit: a node that
                      stores too much for it reads as fast as the interval needs.
                    maxLength: 24
                    pattern: ^([+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?)$|$.
                      Write it like 512Mi or 2T, with no B and no space
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: rate is bytes a second, from 1M to 1Ti, written like
                        32Mi
                      rule: isQuantity(string(self)) && !quantity(string(self)).isLessThan(quantity('1M'))
                        && !quantity(string(self)).isGreaterThan(quantity('1Ti'))
                type: object
              security:
                default: {}
                description: How hosts and engines prove who they are.
                properties:
                  hostAuthentication:
                    default: true
                    description: |-
                      Each new attachment gets the strongest that its node's kernel has: a key, which it proves by DH-HMAC-CHAP, or else
                      a secret host NQN that is admitted only from the node's addresses. With false it gets neither. An attachment stays as it was made.
                    type: boolean
                  hostTLS:
                    description: Each new attachment connects by TLS, and in no other
                      way. Its node needs Linux 6.7 or later.
                    type: boolean
                  peerTLS:
                    description: Engines link by mutual TLS, and in no other way.
                    type: boolean
                type: object
                x-kubernetes-validations:
                - message: hostTLS needs hostAuthentication, because both use the
                    attachment's key
                  rule: '!self.?hostTLS.orValue(false) || self.hostAuthentication'
              shards:
                default: 256
                description: How many shards the stripes of all volumes are spread
                  over. Fixed once the cluster has formed.
                format: int32
                maximum: 1024
                minimum: 1
                type: integer
                x-kubernetes-validations:
                - message: write a whole number
                  rule: self <= 9223372036854775807
              tolerations:
                description: The taints that a storage node may have.
                items:
                  description: |-
                    The pod this Toleration is attached to tolerates any taint that matches
                    the triple <key,value,effect> using the matching operator <operator>.
                  properties:
                    effect:
                      description: |-
                        Effect indicates the taint effect to match. Empty means match all taint effects.
                        When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                      type: string
                    key:
                      description: |-
                        Key is the taint key that the toleration applies to. Empty means match all taint keys.
                        If the key is empty, operator must be Exists; this combination means to match all values and all keys.
                      type: string
                    operator:
                      description: |-
                        Operator represents a key's relationship to the value.
                        Valid operators are Exists, Equal, Lt, and Gt. Defaults to Equal.
                        Exists is equivalent to wildcard for value, so that a pod can
                        tolerate all taints of a particular category.
                        Lt and Gt perform numeric comparisons (requires feature gate TaintTolerationComparisonOperators).
                      type: string
                    tolerationSeconds:
                      description: |-
                        TolerationSeconds represents the period of time the toleration (which must be
                        of effect NoExecute, otherwise this field is ignored) tolerates the taint. By default,
                        it is not set, which means tolerate the taint forever (do not evict). Zero and
                        negative values will be treated as 0 (evict immediately) by the system.
                      format: int64
                      type: integer
                      x-kubernetes-validations:
                      - message: write a whole number
                        rule: self <= 9223372036854775807
                    value:
                      description: |-
                        Value is the taint value the toleration matches to.
                        If the operator is Exists, the value should be empty, otherwise just a regular string.
                      type: string
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-type: atomic
              vmd:
                description: With vfio, also take each Intel VMD whose drives are
                  all selected.
                type: boolean
              workloadFailover:
                default: {}
                description: When the pods of a dead node are freed to start elsewhere.
                properties:
                  after:
                    default: 60s
                    description: How long Kubernetes must have found the node unreachable.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: 'after must be from 1s to 24h, written like 60s or
                        5m; to turn failover off, set enabled: false'
                      rule: self.matches('^([0-9]+([.][0-9]+)?(ms|s|m|h))+$') && duration(self)
                        >= duration('1s') && duration(self) <= duration('24h')
                  enabled:
                    default: true
                    type: boolean
                type: object
            type: object
            x-kubernetes-validations:
            - fieldPath: .minCopies
              message: minCopies cannot exceed replicationFactor
              rule: '!has(self.minCopies) || self.minCopies <= self.replicationFactor'
            - fieldPath: .vmd
              message: 'vmd needs driver: vfio'
              rule: '!has(self.vmd) || !self.vmd || has(self.driver) && self.driver
                == ''vfio'''
          status:
            description: StorageClusterStatus says whether the cluster serves, and
              what is missing.
            properties:
              conditions:
                description: Ready, Healthy, Reporting, Configured, UpToDate, MemoryFits,
                  Drainable, Rebuildable, ZonesSpread, PoolFilling and PoolFull.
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
              driveFormat:
                description: The highest spec.driveFormat that was ever given.
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
                x-kubernetes-validations:
                - message: write a whole number
                  rule: self <= 9223372036854775807
              endpoints:
                description: 'While the ShardMap is lost: where the stores listen,
                  so that they can link and make it again.'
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
                x-kubernetes-list-type: atomic
              history:
                description: Up to 64 earlier values of usage.fullestPPM, the oldest
                  first, since the capacity last changed.
                items:
                  description: Fill is how full the fullest node was.
                  properties:
                    at:
                      format: date-time
                      maxItems: 0
                      minItems: 1
                      pattern: ^([0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9]))$|$.
                        Write a time like 2027-01-31T02:00:00Z
                      type: string
                    capacityBytes:
                      description: The pool's, at that time. With another, the history
                        starts afresh.
                      format: int64
                      type: integer
                      x-kubernetes-validations:
                      - message: write a whole number
                        rule: self <= 9223372036854775807
                    ppm:
                      description: In millionths.
                      format: int32
                      maximum: 2147483647
                      minimum: -2147483648
                      type: integer
                      x-kubernetes-validations:
                      - message: write a whole number
                        rule: self <= 9223372036854775807
                  required:
                  - at
                  - capacityBytes
                  - ppm
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              id:
                description: The UUID that is written on the cluster's drives.
                type: string
              nodes:
                description: The nodes in the shard map, by name.
                items:
                  description: ClusterNode is a node that stores data and can be a
                    gateway.
                  properties:
                    leaving:
                      description: It is being drained, and is no gateway for new
                        attachments.
                      type: boolean
                    name:
                      description: NodeName is the name of a Kubernetes node.
                      maxLength: 253
                      minLength: 1
                      type: string
                    unknown:
                      description: Neither its agent nor that of a peer answers, so
                        up is only what was last reported.
                      type: boolean
                    up:
                      description: Whether its engine serves, as far as its own and
                        its peers' reports tell.
                      type: boolean
                  required:
                  - name
                  - up
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              observedAt:
                description: When the operator last found this status to be true.
                  It does so at least every 15 s while it runs.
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
              problems:
                description: What the conditions report, one by one and the gravest
                  first. There are at most 100.
                items:
                  description: Problem is one thing that is wrong with a cluster.
                  properties:
                    condition:
                      description: The type of the condition that reports it.
                      type: string
                    message:
                      description: The cause and the remedy.
                      type: string
                    node:
                      description: The node that it is about, if it is about one.
                      maxLength: 253
                      minLength: 1
                      type: string
                    reason:
                      type: string
                  required:
                  - condition
                  - message
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              refusedVolumes:
                description: The ids of up to 100 volumes whose writes have lately
                  failed for lack of room.
                items:
                  description: ID is a store's or a volume's 64-bit id, as 16 hex
                    digits.
                  maxLength: 16
                  pattern: ^[0-9a-f]{16}$
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              security:
                description: What is in force.
                properties:
                  certificateExpires:
                    description: When the engines' certificate ends.
                    format: date-time
                    maxItems: 0
                    minItems: 1
                    pattern: ^([0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9]))$|$.
                      Write a time like 2027-01-31T02:00:00Z
                    type: string
                  peerTLS:
                    description: It follows the spec once every engine that is up
                      has the certificate.
                    type: boolean
                  secrets:
                    description: Changes with the host key and the certificate, so
                      that agents read their Secrets again.
                    type: string
                type: object
              shardMap:
                description: The name of the ShardMap, once the cluster has formed.
                type: string
              tolerates:
                description: What can be lost at once, as things stand.
                items:
                  description: Tolerance is how many nodes, zones or other failure
                    domains can be lost at once, with the copies that are in sync
                    now.
                  properties:
                    data:
                      description: No data is lost with any this many.
                      format: int32
                      maximum: 2147483647
                      minimum: -2147483648
                      type: integer
                      x-kubernetes-validations:
                      - message: write a whole number
                        rule: self <= 9223372036854775807
                    of:
                      description: '"node", "zone", or the label that spec.failureDomain
                        names.'
                      type: string
                    writes:
                      description: Writes go on through the loss of any this many.
                      format: int32
                      maximum: 2147483647
                      minimum: -2147483648
                      type: integer
                      x-kubernetes-validations:
                      - message: write a whole number
                        rule: self <= 9223372036854775807
                  required:
                  - data
                  - of
                  - writes
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              usage:
                description: ClusterUsage sums the nodes' reports. It lags by a few
                  seconds.
                properties:
                  availableBytes:
                    description: How much more block data fits, with every copy counted.
                    format: int64
                    type: integer
                    x-kubernetes-validations:
                    - message: write a whole number
                      rule: self <= 9223372036854775807
                  capacityBytes:
                    description: The room on all capacity drives.
                    format: int64
                    type: integer
                    x-kubernetes-validations:
                    - message: write a whole number
                      rule: self <= 9223372036854775807
                  fullestPPM:
                    description: How much of its room the fullest node has used or
                      kept, in millionths. Writes fail when that is all.
                    format: int32
                    maximum: 2147483647
                    minimum: -2147483648
                    type: integer
                    x-kubernetes-validations:
                    - message: write a whole number
                      rule: self <= 9223372036854775807
                  keptBytes:
                    description: The part of that which is kept for volumes with a
                      reserve.
                    format: int64
                    type: integer
                    x-kubernetes-validations:
                    - message: write a whole number
                      rule: self <= 9223372036854775807
                  logicalBytes:
                    description: What volumes map, counted once.
                    format: int64
                    type: integer
                    x-kubernetes-validations:
                    - message: write a whole number
                      rule: self <= 9223372036854775807
                  staleSince:
                    description: Set while a node's part in these figures is as old
                      as this, because it has not reported since.
                    format: date-time
                    maxItems: 0
                    minItems: 1
                    pattern: ^([0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9]))$|$.
                      Write a time like 2027-01-31T02:00:00Z
                    type: string
                  storedBytes:
                    description: Live block data with its headers, with every copy
                      counted. It leaves out the write log.
                    format: int64
                    type: integer
                    x-kubernetes-validations:
                    - message: write a whole number
                      rule: self <= 9223372036854775807
                  writableBytes:
                    description: |-
                      How much more data fits in volumes with the cluster's replication factor, if it neither compresses nor repeats.
                      The node that fills first decides.
                    format: int64
                    type: integer
                    x-kubernetes-validations:
                    - message: write a whole number
                      rule: self <= 9223372036854775807
                required:
                - availableBytes
                - capacityBytes
                - logicalBytes
                - storedBytes
                type: object
            type: object
        type: object
        x-kubernetes-validations:
        - message: the name must have at most 48 characters
          rule: size(self.metadata.name) <= 48
        - fieldPath: .spec.replicationFactor
          message: replicationFactor cannot change once the cluster has formed; keep
            the old value
          rule: '!has(oldSelf.status) || !has(oldSelf.status.shardMap) || self.spec.replicationFactor
            == oldSelf.spec.replicationFactor'
        - fieldPath: .spec.shards
          message: shards cannot change once the cluster has formed; keep the old
            value
          rule: '!has(oldSelf.status) || !has(oldSelf.status.shardMap) || self.spec.shards
            == oldSelf.spec.shards'
    served: true
    storage: true
    subresources:
      status: {}
