apiVersion: kuttl.dev/v1beta1
kind: TestAssert
commands:
  - script: ../../bin/await-warning pod/app 'node-3.*has no nvme-tcp'
