apiVersion: kuttl.dev/v1beta1
kind: TestStep
commands:
  - script: ./upgrade-and-return
    timeout: 10800
