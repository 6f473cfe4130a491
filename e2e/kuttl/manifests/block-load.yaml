# Writes and verifies a raw volume on the node without drives, and fails at the first error.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec:
  storageClassName: orlop
  volumeMode: Block
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 64Mi}}
---
apiVersion: v1
kind: Pod
metadata: {name: load}
spec:
  nodeSelector: {kubernetes.io/hostname: node-4}
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
  securityContext: {runAsUser: 1000, runAsGroup: 1000, supplementalGroups: [6]}
  containers:
    - name: main
      image: localhost/lab-test:dev
      command: [sh, -ec]
      args:
        - |
          while :; do
            fio --name=load --filename=/dev/data --size=64M --io_size=2M --rw=randwrite --bs=16k --rate_iops=20 \
              --randrepeat=0 --verify_backlog=32 --output-format=terse \
              --direct=1 --ioengine=libaio --iodepth=8 --verify=crc32c --verify_fatal=1 --verify_state_save=0 >/dev/null
            echo verified
          done
      volumeDevices: [{name: data, devicePath: /dev/data}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
