apiVersion: apps/v1
kind: StatefulSet
metadata: {name: journal}
spec:
  selector: {matchLabels: {app: journal}}
  template:
    metadata: {labels: {app: journal}}
    spec:
      terminationGracePeriodSeconds: 1
      securityContext: {runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000}
      containers:
        - name: main
          image: localhost/lab-test:dev
          command: [sh, -ec]
          args:
            - |
              touch /data/journal
              count=$(wc -l </data/journal)
              seq "$count" | cmp - /data/journal
              echo "found $count"
              # Each number is printed only after it is durable.
              while count=$((count + 1)); do
                echo $count | dd of=/data/journal oflag=append conv=notrunc,fsync status=none
                echo $count
                sleep 1
              done
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        storageClassName: orlop
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 256Mi}}
