# One image holds all of Orlop's programs. No registry publishes it: build it from the Dockerfile,
# then either name your registry here, or load it onto every node under the default name.
image:
  repository: localhost/orlop
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent

# Takes the place of the registry's host in every image, for a mirror.
imageRegistry: ""

# Secrets in the release's namespace, as in a pod: [{name: my-registry}]
imagePullSecrets: []

# Kubelet's --root-dir.
kubeletDir: /var/lib/kubelet

# On each storage node's own address. Change nvme and nvmeTLS only while no volume is attached.
ports:
  nvme: 4460
  peer: 4461
  query: 4462
  nvmeTLS: 4463

priorityClasses:
  # For the pods that every node's I/O depends on.
  node: system-node-critical
  controller: system-cluster-critical

# Renders the namespace, with the Pod Security labels that the node pods need. It is for `helm template`.
createNamespace: false

# On nodes with SELinux, lets kubelet label a volume by a mount option in place of relabelling each file.
seLinuxMount: false

peerTLS:
  # A cert-manager issuer for the engines' certificate: {name: my-ca, kind: ClusterIssuer}. With none, the operator issues it.
  issuerRef: {}

monitoring:
  # PodMonitors and a PrometheusRule, for the Prometheus Operator.
  prometheusOperator: false
  # What your Prometheus selects those by, such as {release: kube-prometheus-stack}.
  labels: {}
  # A ConfigMap of dashboards, for Grafana's sidecar.
  grafana: false
  grafanaLabels: {grafana_dashboard: "1"}
  # Where alerts link to: a copy of the folder docs. With none, they have no link.
  manualURL: ""

# The storage nodes, and the CPU and memory of their engines, are set in the StorageCluster.
operator:
  replicas: 1
  # It is mostly idle. But a busy node shares its CPU by requests, and with much less a failover would wait for it.
  # The same goes for the CSI controller and the node plugin.
  resources:
    requests: {cpu: 100m, memory: 64Mi}
  nodeSelector: {}
  tolerations: []

csi:
  controller:
    replicas: 1
    resources:
      requests: {cpu: 50m, memory: 48Mi}
    nodeSelector: {}
    tolerations: []

  # The sidecars in the controller's pod.
  provisioner:
    image:
      repository: registry.k8s.io/sig-storage/csi-provisioner
      tag: v6.4.1
      pullPolicy: IfNotPresent
    resources:
      requests: {cpu: 10m, memory: 48Mi}
  resizer:
    image:
      repository: registry.k8s.io/sig-storage/csi-resizer
      tag: v2.3.1
      pullPolicy: IfNotPresent
    resources:
      requests: {cpu: 10m, memory: 48Mi}
  # It runs only where the cluster has the snapshot CRDs.
  snapshotter:
    image:
      repository: registry.k8s.io/sig-storage/csi-snapshotter
      tag: v8.7.1
      pullPolicy: IfNotPresent
    resources:
      requests: {cpu: 10m, memory: 48Mi}
  # It lets backup tools ask for changed blocks, and runs only with a certificate.
  snapshotMetadata:
    # A kubernetes.io/tls Secret for orlop-snapshot-metadata.NAMESPACE.
    tlsSecret: ""
    image:
      repository: registry.k8s.io/sig-storage/csi-snapshot-metadata
      tag: v1.0.0
      pullPolicy: IfNotPresent
    resources:
      requests: {cpu: 10m, memory: 48Mi}

  # Pods can use volumes only on the nodes where this runs.
  node:
    # How long a gateway may be silent before the kernel resets its path, and sends the I/O that
    # waited there to another. Keep it equal to the StorageCluster's failureTimeout.
    keepAliveSeconds: 3
    # How often each mounted filesystem gives its free blocks back to the pool. 0 is never.
    trimInterval: 24h
    # A memory limit must leave room for e2fsck on the largest volume.
    resources:
      requests: {cpu: 50m, memory: 48Mi}
    nodeSelector: {}
    tolerations:
      - operator: Exists

# VolumeSnapshots need Kubernetes' snapshot CRDs and one snapshot controller. Enable this where the cluster has none.
snapshotController:
  enabled: false
  replicas: 1
  image:
    repository: registry.k8s.io/sig-storage/snapshot-controller
    tag: v8.7.1
    pullPolicy: IfNotPresent
  resources:
    requests: {cpu: 10m, memory: 48Mi}
  nodeSelector: {}
  tolerations: []
