apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      terminationGracePeriodSeconds: 1
      securityContext: {runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000}
      affinity:
        nodeAffinity:
          # The client must outlive the database's node.
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [node-2, node-3]}]}]
      containers:
        - name: main
          image: localhost/lab-test:dev
          env: [{name: PGDATA, value: /data/db}]
          command: [sh, -ec]
          args:
            - |
              if [ ! -e $PGDATA ]; then
                initdb --data-checksums --auth trust
                echo 'host all all all trust' >>$PGDATA/pg_hba.conf
              fi
              chmod 700 $PGDATA
              rm -f $PGDATA/postmaster.pid
              exec postgres -h '*' -k /tmp -c jit=off -c restart_after_crash=off -c checkpoint_timeout=60s
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        storageClassName: orlop
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 512Mi}}
---
apiVersion: v1
kind: Pod
metadata: {name: client}
spec:
  nodeSelector: {kubernetes.io/hostname: node-1}
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
  securityContext: {runAsUser: 1000, runAsGroup: 1000}
  containers:
    - name: main
      image: localhost/lab-test:dev
      workingDir: /tmp
      env: [{name: PGDATABASE, value: postgres}, {name: PGCONNECT_TIMEOUT, value: "30"}]
      command: [sleep, infinity]
