# These CRDs are not Orlop's own. In crds/, Helm installs those that are missing and never touches them again.
apiVersion: v2
name: snapshot-crds
description: The CRDs of Kubernetes' volume snapshots, generated from the types of kubernetes-csi/external-snapshotter (Apache-2.0)
version: 0.1.0
