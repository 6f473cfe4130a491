# The remedy must be enough: nothing is restarted.
apiVersion: kuttl.dev/v1beta1
kind: TestStep
commands:
  - script: ./module restore
