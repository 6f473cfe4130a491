apiVersion: apps/v1
kind: StatefulSet
metadata: {name: app}
spec:
  selector: {matchLabels: {app: app}}
  template:
    metadata: {labels: {app: app}}
    spec:
      nodeSelector: {kubernetes.io/hostname: node-2}
      terminationGracePeriodSeconds: 1
      securityContext: {runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000}
      containers:
        - name: main
          image: localhost/lab-test:dev
          command: [sh, -ec]
          args:
            - |
              # Or the shutdown would wait for this process, which is the first of its namespace.
              trap exit TERM
              touch /data/journal
              count=$(wc -l </data/journal)
              seq "$count" | cmp - /data/journal
              echo "found $count"
              while count=$((count + 1)); do
                echo $count | dd of=/data/journal oflag=append conv=notrunc,fsync status=none
                echo $count
                # There is always something left to write back.
                head -c 65536 /dev/urandom >/data/dirty-$((count % 8))
                sleep 1
              done
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        storageClassName: orlop
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 256Mi}}
