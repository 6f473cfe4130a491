apiVersion: kuttl.dev/v1beta1
kind: TestStep
commands:
  - script: ./share-volume
  - script: kubectl --namespace "$NAMESPACE" delete pods,persistentvolumeclaims --all
  - script: await-no-volumes
