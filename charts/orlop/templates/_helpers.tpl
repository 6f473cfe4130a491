{{/* A Kubernetes cluster has one Orlop, so objects have fixed names whatever the release is called. */}}

{{/* These two take (list $ COMPONENT). */}}
{{- define "orlop.selector" -}}
app.kubernetes.io/name: orlop
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{- define "orlop.labels" -}}
{{- $root := index . 0 -}}
{{ include "orlop.selector" . }}
app.kubernetes.io/instance: {{ $root.Release.Name | quote }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end }}

{{/* Annotations for what Helm, Argo CD and Flux must never remove. */}}
{{- define "orlop.keep" -}}
helm.sh/resource-policy: keep
argocd.argoproj.io/sync-options: Prune=false,Delete=false
kustomize.toolkit.fluxcd.io/prune: disabled
{{- end }}

{{/* Takes (list $ IMAGE_VALUES). */}}
{{- define "orlop.image" -}}
{{- $image := index . 1 -}}
{{- if regexMatch "[:@][^/]*$" $image.repository -}}
{{- fail (printf "The image repository %q ends in a tag or a digest. Give that part as the image's tag." $image.repository) -}}
{{- end -}}
{{- $repository := $image.repository -}}
{{- with (index . 0).Values.imageRegistry -}}
{{- $repository = print (trimSuffix "/" .) "/" (regexReplaceAll "^(localhost|[^/]*[.:][^/]*)/" $repository "") -}}
{{- end -}}
{{ $repository }}:{{ $image.tag | default (index . 0).Chart.AppVersion }}
{{- end }}

{{/* The fields that all pods share. Takes (list $ COMPONENT VALUES). */}}
{{- define "orlop.pod" -}}
{{- $values := index . 2 -}}
serviceAccountName: orlop-{{ index . 1 }}
enableServiceLinks: false
nodeSelector: {{- merge (dict "kubernetes.io/os" "linux" "kubernetes.io/arch" "amd64") ($values.nodeSelector | default dict) | toYaml | nindent 2 }}
{{- with $values.tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with (index . 0).Values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* A Deployment up to its containers. Takes (list $ COMPONENT VALUES). */}}
{{- define "orlop.deployment" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orlop-{{ index . 1 }}
  namespace: {{ (index . 0).Release.Namespace | quote }}
  labels: {{- include "orlop.labels" . | nindent 4 }}
spec:
  replicas: {{ (index . 2).replicas }}
  selector:
    matchLabels: {{- include "orlop.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "orlop.labels" . | nindent 8 }}
    spec:
      {{- /* Workload failover needs these pods, so they leave a dead node well before the usual five minutes. */}}
      {{- $values := deepCopy (index . 2) }}
      {{- $prompt := dict "key" "node.kubernetes.io/unreachable" "operator" "Exists" "effect" "NoExecute" "tolerationSeconds" 20 }}
      {{- $_ := set $values "tolerations" (append ($values.tolerations | default list) $prompt) }}
      {{- include "orlop.pod" (list (index . 0) (index . 1) $values) | nindent 6 }}
      priorityClassName: {{ (index . 0).Values.priorityClasses.controller | quote }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "orlop.selector" . | nindent 14 }}
{{- end }}

{{- define "orlop.unprivileged" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Probes are rare and patient: a restart does not help a process that is short of CPU. Takes further ports. */}}
{{- define "orlop.probes" -}}
ports:
  - {name: health, containerPort: 8081}
  {{- range . }}
  - {{ toJson . }}
  {{- end }}
startupProbe:
  httpGet: {path: /readyz, port: health}
  periodSeconds: 3
  timeoutSeconds: 3
  failureThreshold: 100
livenessProbe:
  httpGet: {path: /healthz, port: health}
  periodSeconds: 30
  timeoutSeconds: 15
  failureThreshold: 4
{{- end }}

{{/* Not empty if the cluster has, or gets, a group of the snapshot API. Takes (list $ GROUP). */}}
{{- define "orlop.serves" -}}
{{- $root := index . 0 -}}
{{- if or $root.Values.snapshotController.enabled ($root.Capabilities.APIVersions.Has (print (index . 1) ".storage.k8s.io/v1")) }}yes{{ end -}}
{{- end }}

{{/* A container with one of the Kubernetes project's controllers. Takes (list $ NAME VALUES ARGUMENTS). */}}
{{- define "orlop.upstream" -}}
{{- $values := index . 2 -}}
- name: {{ index . 1 }}
  image: {{ include "orlop.image" (list (index . 0) $values.image) | quote }}
  imagePullPolicy: {{ $values.image.pullPolicy }}
  args:
    {{- range index . 3 }}
    - {{ . }}
    {{- end }}
    {{- /* What was asked for before the cluster had formed goes on soon after it has. */}}
    - --retry-interval-max=30s
    - --leader-election
    {{- /* They exit when they lose their lease, and no failover waits for them. So they get OpenShift's times, which outlast
           a restart of the API server, and give the lease up when they are stopped. */}}
    - --leader-election-lease-duration=137s
    - --leader-election-renew-deadline=107s
    - --feature-gates=ReleaseLeaderElectionOnExit=true
  resources: {{- $values.resources | default dict | toYaml | nindent 4 }}
  terminationMessagePolicy: FallbackToLogsOnError
  {{- include "orlop.unprivileged" . | nindent 2 }}
{{- end }}
