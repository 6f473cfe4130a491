# Tests the installed driver through its own sockets, on the node where the controller runs.
apiVersion: v1
kind: Pod
metadata: {name: sanity}
spec:
  restartPolicy: Never
  affinity:
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - topologyKey: kubernetes.io/hostname
          namespaces: [orlop-system]
          labelSelector: {matchLabels: {app.kubernetes.io/component: csi-controller}}
  containers:
    - name: main
      image: localhost/lab-test:dev
      command: [sh, -ec]
      args:
        - |
          # The real path is too long for a socket's address.
          ln -s /var/lib/kubelet/pods/*/volumes/kubernetes.io~empty-dir/*/csi.sock /tmp/controller.sock
          sanity() {
            csi-sanity --ginkgo.no-color --ginkgo.fail-on-empty --ginkgo.silence-skips "$@" \
              --csi.testvolumesize=33554432 \
              --csi.controllerendpoint=unix:///tmp/controller.sock \
              --csi.endpoint=unix:///var/lib/kubelet/plugins/csi.orlop.io/csi.sock \
              --csi.stagingdir=/var/lib/kubelet/plugins/sanity-staging \
              --csi.mountdir=/var/lib/kubelet/plugins/sanity-mount
          }
          sanity --csi.testvolumeaccesstype=mount
          sanity --csi.testvolumeaccesstype=block --ginkgo.focus='Node Service'
      volumeMounts: [{name: kubelet, mountPath: /var/lib/kubelet, mountPropagation: HostToContainer}]
  volumes: [{name: kubelet, hostPath: {path: /var/lib/kubelet}}]
