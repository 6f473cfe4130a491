apiVersion: kuttl.dev/v1beta1
kind: TestSuite
testDirs: [suites]
# Suites cut the power and kill containers, so they cannot share the cluster.
parallel: 1
timeout: 1800
# hack/lab deletes a namespace only when its suite has passed.
skipDelete: true
