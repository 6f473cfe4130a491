apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec:
  storageClassName: orlop
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 256Mi}}
---
apiVersion: v1
kind: Pod
metadata: {name: load}
spec:
  nodeSelector: {kubernetes.io/hostname: node-1}
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
  securityContext: {runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000}
  containers:
    - name: main
      image: localhost/lab-test:dev
      command: [sh, -ec]
      args:
        - |
          until [ -e /tmp/stop ]; do
            fio --name=load --filename=/data/load --size=4M --rw=randwrite --bs=16k --rate_iops=20 \
              --time_based --runtime=30 --verify_backlog=32 --output-format=terse \
              --direct=1 --ioengine=libaio --iodepth=8 --verify=crc32c --verify_fatal=1 --verify_state_save=0 >/dev/null
            echo verified
          done
      volumeMounts: [{name: data, mountPath: /data}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
