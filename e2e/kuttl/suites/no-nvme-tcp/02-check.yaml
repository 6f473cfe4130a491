apiVersion: kuttl.dev/v1beta1
kind: TestStep
commands:
  - script: await-warning pod/app 'node-3.*has no nvme-tcp'
