{{- /* One table for each kind, with fields named by their whole path, as users write them. */ -}}
{{- define "gvList" -}}
# API reference

`make generate` writes this page from the API's types. You write only the `spec` of a [StorageCluster](cluster.md).
{{ range $group := . }}{{ range .SortedKinds }}{{ $kind := $group.TypeForKind . }}
## {{ $kind.Name }}

`{{ $group.GroupVersionString }}`. {{ template "cell" $kind.Doc }}

| Field | Type | Default | Meaning | Limits |
|---|---|---|---|---|
{{ template "fields" dict "prefix" "" "parent" $kind }}
{{- end }}{{ end }}
{{- end -}}

{{- define "fields" -}}
{{- $names := dict "bool" "boolean" "int32" "integer" "int64" "integer" "string" "string" "NodeName" "string" "Quantity" "quantity" "Duration" "duration" "Time" "time" "MicroTime" "time" -}}
{{- range .parent.Fields -}}
  {{- $path := print $.prefix .Name -}}
  {{- $type := .Type -}}
  {{- $doc := .Doc -}}
  {{- /* Down through pointers, lists and named types. */ -}}
  {{- range until 4 }}{{ if eq $type.Package $.parent.Package }}{{ $doc = default $type.Doc $doc }}{{ end -}}
    {{- if eq (toJson $type.Kind) `"SLICE"` }}{{ $path = print $path "[]" }}{{ end -}}
    {{- with $type.UnderlyingType }}{{ $type = . }}{{ end -}}
  {{- end -}}
  {{- $name := get $names $type.Name | default "object" -}}
| `{{ $path }}` | {{ $name }} | {{ template "default" . }} | {{ template "cell" $doc }} | {{ template "limits" dict "markers" .Markers "scalar" (ne $name "object") }} |
{{/* Kubernetes' own reference has the fields of its types. */ -}}
  {{- if eq $type.Package $.parent.Package }}{{ template "fields" dict "prefix" (print $path ".") "parent" $type }}{{ end -}}
{{- end -}}
{{- end -}}

{{- define "default" -}}
{{- with index .Markers "kubebuilder:default" }}`{{ toJson (last .).Value }}`
{{- else }}{{ if not (index .Markers "optional") }}required{{ end }}
{{- end -}}
{{- end -}}

{{- /* Bounds and choices, and the messages of the rules that give those of durations and quantities. */ -}}
{{- define "limits" -}}
{{- $limits := list -}}
{{- range $marker := list "Enum" "Minimum" "Maximum" "MinItems" "MaxItems" -}}
  {{- with index $.markers (print "kubebuilder:validation:" $marker) -}}
    {{- $words := get (dict "Enum" "one of %s" "Minimum" "at least %s" "Maximum" "at most %s" "MinItems" "items: at least %s" "MaxItems" "items: at most %s") $marker -}}
    {{- $limits = append $limits (printf $words (toJson (last .) | trimAll "[]" | replace `"` "`" | replace "," ", ")) -}}
  {{- end -}}
{{- end -}}
{{- if .scalar }}{{ range index .markers "kubebuilder:validation:XValidation" }}{{ $limits = append $limits .Message }}{{ end }}{{ end -}}
{{- template "cell" join "; " (compact $limits) -}}
{{- end -}}

{{- define "cell" }}{{ trim . | replace "\n" " " | replace "|" `\|` }}{{ end -}}
