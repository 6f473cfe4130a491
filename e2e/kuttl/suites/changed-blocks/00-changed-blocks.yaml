apiVersion: kuttl.dev/v1beta1
kind: TestStep
commands:
  - script: ./list-blocks
  - script: kubectl --namespace "$NAMESPACE" delete pods,volumesnapshots,persistentvolumeclaims --all
  - script: await-no-volumes
