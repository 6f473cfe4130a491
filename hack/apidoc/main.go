// Command apidoc prints the API reference, from the CRDs' files that it is given.
package main

import (
	"fmt"
	"log"
	"maps"
	"os"
	"slices"
	"strings"

	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"
)

// Kubernetes' own reference has the fields of these.
var foreign = []string{"conditions", "tolerations"}

func main() {
	fmt.Print("# API reference\n\n`make generate` writes this page from the CRDs. You write only the `spec` of a [StorageCluster](cluster.md).\n")
	for _, path := range os.Args[1:] {
		var crd apiextensions.CustomResourceDefinition
		text, err := os.ReadFile(path)
		if err == nil {
			err = yaml.Unmarshal(text, &crd)
		}
		if err != nil {
			log.Fatal(err)
		}
		for _, version := range crd.Spec.Versions {
			schema := version.Schema.OpenAPIV3Schema
			fmt.Printf("\n## %s\n\n`%s/%s`. %s\n\n", crd.Spec.Names.Kind, crd.Spec.Group, version.Name, oneLine(schema.Description))
			fmt.Print("| Field | Type | Default | Meaning |\n|---|---|---|---|\n")
			maps.DeleteFunc(schema.Properties, func(name string, _ apiextensions.JSONSchemaProps) bool { return name != "spec" && name != "status" })
			printFields("", schema)
		}
	}
}

func printFields(prefix string, parent *apiextensions.JSONSchemaProps) {
	for _, name := range slices.Sorted(maps.Keys(parent.Properties)) {
		field := parent.Properties[name]
		kind, inner, path, preset := field.Type, &field, prefix+name, ""
		if field.XIntOrString || kind == "" && field.Maximum != nil {
			kind = "quantity"
		} else if field.Items != nil {
			inner, path = field.Items.Schema, path+"[]"
			kind = inner.Type
		}
		if field.Default != nil {
			preset = "`" + string(field.Default.Raw) + "`"
		} else if slices.Contains(parent.Required, name) {
			preset = "required"
		}
		fmt.Printf("| `%s` | %s | %s | %s |\n", path, kind, preset, oneLine(field.Description))
		if !slices.Contains(foreign, name) {
			printFields(path+".", inner)
		}
	}
}

func oneLine(text string) string { return strings.NewReplacer("\n", " ", "|", `\|`).Replace(text) }
