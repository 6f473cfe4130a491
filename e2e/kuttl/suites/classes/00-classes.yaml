apiVersion: kuttl.dev/v1beta1
kind: TestStep
commands:
  - script: ./use-classes
  - script: kubectl --namespace "$NAMESPACE" delete pods,persistentvolumeclaims --all
  - script: await-no-volumes
  - script: kubectl delete storageclass pinned
