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
metadata: {name: writer}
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
          fio --name=file --filename=/data/file --size=8M --rw=randwrite --bs=64k --end_fsync=1 \
            --direct=1 --ioengine=libaio --iodepth=8 --verify=crc32c --verify_fatal=1 --verify_state_save=0 >/dev/null
          # Each number is printed only after it is durable.
          count=0
          while count=$((count + 1)); do
            echo $count | dd of=/data/journal oflag=append conv=notrunc,fsync status=none
            sync /data
            echo $count
          done
      volumeMounts: [{name: data, mountPath: /data}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
