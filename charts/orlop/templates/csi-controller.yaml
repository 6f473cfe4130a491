{{ include "orlop.deployment" (list $ "csi-controller" .Values.csi.controller) }}
      containers:
        - name: csi
          image: {{ include "orlop.image" (list $ .Values.image) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [orlop-csi, controller]
          args:
            - --socket=/csi/csi.sock
            - --health-probe-bind-address=:8081
          resources: {{- .Values.csi.controller.resources | default dict | toYaml | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- include "orlop.unprivileged" . | nindent 10 }}
          {{- include "orlop.probes" . | nindent 10 }}
          volumeMounts:
            - {name: socket, mountPath: /csi}
        {{- with .Values.csi.provisioner }}
        - name: provisioner
          image: {{ include "orlop.image" (list $ .image) | quote }}
          imagePullPolicy: {{ .image.pullPolicy }}
          args:
            - --csi-address=/csi/csi.sock
            - --default-fstype=ext4
            - --extra-create-metadata
            - --timeout=60s
            # A claim made before the cluster has formed binds soon after it has.
            - --retry-interval-max=30s
            - --leader-election
            - --leader-election-lease-duration=30s
            - --leader-election-renew-deadline=20s
          resources: {{- .resources | default dict | toYaml | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- include "orlop.unprivileged" . | nindent 10 }}
          volumeMounts:
            - {name: socket, mountPath: /csi}
        {{- end }}
      volumes:
        - name: socket
          emptyDir: {}
