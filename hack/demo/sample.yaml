apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: demo}
spec:
  storageClassName: orlop
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
---
apiVersion: v1
kind: Pod
metadata: {name: demo}
spec:
  securityContext: {runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000}
  terminationGracePeriodSeconds: 1
  initContainers:
    # Programs compress, and the second copy of them is a duplicate.
    - name: write
      image: docker.io/library/debian:12-slim
      command: [sh, -ec]
      args:
        - |
          echo "Hello from a pod, at $(date)" >/data/hello
          tar -cf /data/first.tar -C /usr bin
          cp /data/first.tar /data/second.tar
          sync -f /data
      volumeMounts: [{name: data, mountPath: /data}]
  containers:
    - name: idle
      image: docker.io/library/debian:12-slim
      command: [sleep, infinity]
      volumeMounts: [{name: data, mountPath: /data}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: demo}}]
