apiVersion: kuttl.dev/v1beta1
kind: TestStep
commands:
  - script: kubectl apply -f "$ORLOP_LAB_DIR/storagecluster.yaml"
  - script: kubectl wait storagecluster/main --for condition=Ready --timeout 10m
  - script: kubectl wait storagecluster/main --for condition=Configured --timeout 10m
