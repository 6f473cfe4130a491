{{- $image := include "orlop.image" (list $ .Values.image) -}}
{{- if values .Values.ports | toStrings | uniq | len | ne 4 -}}
{{- fail "ports.nvme, ports.nvmeTLS, ports.peer and ports.query must all differ." -}}
{{- end -}}
{{ include "orlop.deployment" (list $ "operator" .Values.operator) }}
      containers:
        - name: operator
          image: {{ $image | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [orlop-operator]
          args:
            - --namespace={{ .Release.Namespace }}
            - {{ print "--image=" $image | quote }}
            - --image-pull-policy={{ .Values.image.pullPolicy }}
            {{- with .Values.imagePullSecrets }}
            - --image-pull-secrets={{ range $i, $secret := . }}{{ if $i }},{{ end }}{{ $secret.name }}{{ end }}
            {{- end }}
            - --agent-service-account=orlop-agent
            - --priority-class={{ .Values.priorityClasses.node }}
            {{- range $name, $port := .Values.ports }}
            - --{{ kebabcase $name }}-port={{ $port }}
            {{- end }}
            - --issue-certificates={{ empty .Values.peerTLS.issuerRef }}
            - --metrics-bind-address=:8080
            - --leader-elect
            - --health-probe-bind-address=:8081
          resources: {{- .Values.operator.resources | default dict | toYaml | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- include "orlop.unprivileged" . | nindent 10 }}
          {{- include "orlop.probes" (list (dict "name" "metrics" "containerPort" 8080)) | nindent 10 }}
