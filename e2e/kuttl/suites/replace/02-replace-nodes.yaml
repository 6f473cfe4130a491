apiVersion: kuttl.dev/v1beta1
kind: TestStep
commands:
  - script: ./replace-node node-1 node-5
    timeout: 3600
  - script: ./replace-node node-2 node-6
    timeout: 3600
  - script: ./replace-node node-3 node-7
    timeout: 3600
