{{- /*
The CRDs are templates, because Helm never upgrades what is in crds/. Removing one would remove its
objects, so uninstalling leaves them.
*/}}
{{- range $path, $_ := .Files.Glob "generated/crds/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $_ := set $crd.metadata.annotations "helm.sh/resource-policy" "keep" }}
{{- $_ := set $crd.metadata "labels" (include "orlop.labels" (list $ "api") | fromYaml) }}
---
{{ toYaml $crd }}
{{- end }}
