{{ include "orlop.deployment" (list $ "csi-controller" .Values.csi.controller) }}
      containers:
        - name: csi
          image: {{ include "orlop.image" (list $ .Values.image) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [orlop-csi, controller]
          args:
            - --socket=/csi/csi.sock
            - --namespace={{ .Release.Namespace }}
            - --health-probe-bind-address=:8081
          resources: {{- .Values.csi.controller.resources | default dict | toYaml | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- include "orlop.unprivileged" . | nindent 10 }}
          {{- include "orlop.probes" list | nindent 10 }}
          volumeMounts:
            - {name: socket, mountPath: /csi}
        {{- $sidecars := dict
          "provisioner" (list "--timeout=60s" "--default-fstype=ext4" "--extra-create-metadata" "--strict-topology" "--immediate-topology=false")
          "resizer" (list "--resize-timeout=60s" "--modify-timeout=60s" "--timeout=60s" "--handle-volume-inuse-error=false") }}
        {{- if include "orlop.serves" (list $ "snapshot") }}
        {{- $_ := set $sidecars "snapshotter" (list "--timeout=60s") }}
        {{- end }}
        {{- range $name, $arguments := $sidecars }}
        {{- include "orlop.upstream" (list $ $name (get $.Values.csi $name) (prepend $arguments "--csi-address=/csi/csi.sock")) | nindent 8 }}
          volumeMounts:
            - {name: socket, mountPath: /csi}
        {{- end }}
        {{- $metadata := .Values.csi.snapshotMetadata }}
        {{- if $metadata.tlsSecret }}
        - name: snapshot-metadata
          image: {{ include "orlop.image" (list $ $metadata.image) | quote }}
          imagePullPolicy: {{ $metadata.image.pullPolicy }}
          args: [--csi-address=/csi/csi.sock, --port=50051, --tls-cert=/tls/tls.crt, --tls-key=/tls/tls.key]
          resources: {{- $metadata.resources | default dict | toYaml | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- include "orlop.unprivileged" . | nindent 10 }}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: tls, mountPath: /tls, readOnly: true}
        {{- end }}
      volumes:
        - name: socket
          emptyDir: {}
        {{- with $metadata.tlsSecret }}
        - name: tls
          secret: {secretName: {{ quote . }}}
        {{- end }}
