---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    api-approved.kubernetes.io: https://github.com/kubernetes-csi/external-snapshotter/pull/1337
    controller-gen.kubebuilder.io/version: v0.23.0
  name: volumegroupsnapshotclasses.groupsnapshot.storage.k8s.io
spec:
  group: groupsnapshot.storage.k8s.io
  names:
    kind: VolumeGroupSnapshotClass
    listKind: VolumeGroupSnapshotClassList
    plural: volumegroupsnapshotclasses
    shortNames:
    - vgsclass
    - vgsclasses
    singular: volumegroupsnapshotclass
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .driver
      name: Driver
      type: string
    - description: Determines whether a VolumeGroupSnapshotContent created through
        the VolumeGroupSnapshotClass should be deleted when its bound VolumeGroupSnapshot
        is deleted.
      jsonPath: .deletionPolicy
      name: DeletionPolicy
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        properties:
          apiVersion:
            type: string
          deletionPolicy:
            enum:
            - Delete
            - Retain
            type: string
            x-kubernetes-validations:
            - message: deletionPolicy is immutable once set
              rule: self == oldSelf
          driver:
            type: string
            x-kubernetes-validations:
            - message: driver is immutable once set
              rule: self == oldSelf
          kind:
            type: string
          metadata:
            type: object
          parameters:
            additionalProperties:
              type: string
            type: object
            x-kubernetes-validations:
            - message: parameters are immutable once set
              rule: self == oldSelf
        required:
        - deletionPolicy
        - driver
        type: object
    served: true
    storage: true
    subresources: {}
