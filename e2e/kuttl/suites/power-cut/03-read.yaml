apiVersion: kuttl.dev/v1beta1
kind: TestStep
delete:
  - {apiVersion: v1, kind: Pod, name: writer}
---
apiVersion: v1
kind: Pod
metadata: {name: reader}
spec:
  nodeSelector: {kubernetes.io/hostname: node-2}
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
  securityContext: {runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000}
  containers:
    - name: main
      image: localhost/lab-test:dev
      command: [sh, -ec]
      args:
        - |
          fio --name=file --filename=/data/file --size=8M --rw=randwrite --bs=64k --verify_only \
            --direct=1 --ioengine=libaio --iodepth=8 --verify=crc32c --verify_fatal=1 --verify_state_save=0
          seq "${COUNT:?}" >/tmp/journal
          head -n "$COUNT" /data/journal | cmp /tmp/journal -
          echo "All $COUNT acknowledged records are there"
      envFrom: [{configMapRef: {name: acknowledged}}]
      volumeMounts: [{name: data, mountPath: /data}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
