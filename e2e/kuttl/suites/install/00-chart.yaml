apiVersion: kuttl.dev/v1beta1
kind: TestStep
commands:
  - script: ./foreign-drives create
  - script: '"$ORLOP_ROOT/hack/demo/install-chart"'
