apiVersion: kuttl.dev/v1beta1
kind: TestStep
commands:
  - script: ./upgrade-and-convert
    timeout: 10800
