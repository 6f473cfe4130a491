# Applied with kubectl, so that the cluster outlives this suite.
apiVersion: kuttl.dev/v1beta1
kind: TestStep
commands:
  - script: kubectl apply -f careless-cluster.yaml
