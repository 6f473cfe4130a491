apiVersion: kuttl.dev/v1beta1
kind: TestStep
commands:
  - script: await-pods Succeeded reader
  - script: ./check-drives
