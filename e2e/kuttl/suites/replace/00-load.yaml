apiVersion: kuttl.dev/v1beta1
kind: TestStep
commands:
  - script: compute-node add
  - script: kubectl apply --namespace "$NAMESPACE" -f ../../manifests/block-load.yaml
