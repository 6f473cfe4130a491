apiVersion: kuttl.dev/v1beta1
kind: TestAssert
commands:
  - script: ../../bin/await-pods Succeeded load
