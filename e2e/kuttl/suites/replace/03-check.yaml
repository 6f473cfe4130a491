apiVersion: kuttl.dev/v1beta1
kind: TestStep
commands:
  - script: ./old-data verify
