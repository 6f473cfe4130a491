{{- $component := list $ "csi-node" .Values.csi.node -}}
{{- $kubeletDir := clean .Values.kubeletDir -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: orlop-csi-node
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "orlop.labels" $component | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "orlop.selector" $component | nindent 6 }}
  updateStrategy:
    # I/O does not pass through these pods.
    rollingUpdate: {maxUnavailable: 25%}
  template:
    metadata:
      labels: {{- include "orlop.labels" $component | nindent 8 }}
    spec:
      {{- include "orlop.pod" $component | nindent 6 }}
      priorityClassName: {{ .Values.priorityClasses.node | quote }}
      # The kernel's NVMe connections belong to the network namespace of whoever asks for them.
      hostNetwork: true
      containers:
        - name: csi
          image: {{ include "orlop.image" (list $ .Values.image) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [orlop-csi, node]
          args:
            - --node-name=$(NODE_NAME)
            - --namespace={{ .Release.Namespace }}
            - {{ print "--kubelet-dir=" $kubeletDir | quote }}
            - --keep-alive-seconds={{ .Values.csi.node.keepAliveSeconds }}
            - --trim-interval={{ .Values.csi.node.trimInterval }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          resources: {{- .Values.csi.node.resources | default dict | toYaml | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            privileged: true
            runAsUser: 0
          volumeMounts:
            - {name: kubelet, mountPath: {{ quote $kubeletDir }}, mountPropagation: Bidirectional}
            - {name: dev, mountPath: /dev}
            - {name: sys, mountPath: /sys}
            - {name: modules, mountPath: /lib/modules, readOnly: true}
            - {name: systemd, mountPath: /run/systemd, readOnly: true}
            {{- if .Values.seLinuxMount }}
            - {name: selinux, mountPath: /etc/selinux, readOnly: true}
            {{- end }}
      volumes:
        - name: kubelet
          hostPath: {path: {{ quote $kubeletDir }}, type: Directory}
        - name: dev
          hostPath: {path: /dev, type: Directory}
        - name: sys
          hostPath: {path: /sys, type: Directory}
        # A kernel with everything built in may have no such folder.
        - name: modules
          hostPath: {path: /lib/modules}
        # To tell the node's shutdown from the pod's. A node may have no systemd.
        - name: systemd
          hostPath: {path: /run/systemd, type: DirectoryOrCreate}
        {{- if .Values.seLinuxMount }}
        # Without it, mount takes SELinux to be off and drops the label.
        - name: selinux
          hostPath: {path: /etc/selinux, type: DirectoryOrCreate}
        {{- end }}
