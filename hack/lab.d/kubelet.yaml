apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  x509: {clientCAFile: /mnt/lab/ca.crt}
# Scanning the pods' cgroups and gathering figures for eviction are a third of an idle kubelet's work.
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
evictionHard: {}
localStorageCapacityIsolation: false
# Nothing answers there, so a lookup fails at once.
clusterDNS: [10.77.0.1]
makeIPTablesUtilChains: false
# The images cannot be pulled again.
imageGCHighThresholdPercent: 100
