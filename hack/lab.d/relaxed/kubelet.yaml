# Emulation makes all work many times dearer, so a limit meant for real CPUs would starve a pod.
cpuCFSQuota: false
runtimeRequestTimeout: 10m
# Suites kill containers again and again.
featureGates: {KubeletCrashLoopBackOffMax: true}
crashLoopBackOff: {maxContainerRestartPeriod: 10s}
