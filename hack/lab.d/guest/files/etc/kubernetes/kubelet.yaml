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
# Emulation makes all work many times dearer, so a limit meant for real CPUs would starve a pod.
cpuCFSQuota: false
runtimeRequestTimeout: 10m
# The images cannot be pulled again.
imageGCHighThresholdPercent: 100
# Suites kill containers again and again.
featureGates: {KubeletCrashLoopBackOffMax: true}
crashLoopBackOff: {maxContainerRestartPeriod: 10s}
