{{- /*
The CRDs are templates, because Helm never upgrades what is in crds/. Removing one would remove its
objects, so uninstalling and pruning leave them.
*/}}
{{- range $path, $_ := .Files.Glob "generated/crds/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $_ := merge $crd.metadata.annotations (include "orlop.keep" $ | fromYaml) }}
{{- $_ := set $crd.metadata "labels" (include "orlop.labels" (list $ "api") | fromYaml) }}
---
{{ toYaml $crd }}
{{- end }}
