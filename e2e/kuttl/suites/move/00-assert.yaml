apiVersion: apps/v1
kind: StatefulSet
metadata: {name: app}
status: {readyReplicas: 1}
