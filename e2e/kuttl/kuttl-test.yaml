apiVersion: kuttl.dev/v1beta1
kind: TestSuite
testDirs: [e2e/kuttl/suites]
# Suites cut the power and kill containers, so they cannot share the cluster.
parallel: 1
timeout: 900
