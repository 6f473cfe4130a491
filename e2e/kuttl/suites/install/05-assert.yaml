apiVersion: kuttl.dev/v1beta1
kind: TestAssert
commands:
  - script: ../../bin/await-no-volumes
  - script: ./foreign-drives intact
