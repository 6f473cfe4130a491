// Command crdlimits narrows the CRDs in the files that it is given to the values that Orlop's Go types can decode.
//
// controller-gen's schemas admit more than that, and a single such object makes every list of its kind fail.
package main

import (
	"fmt"
	"log"
	"os"
	"reflect"

	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"orlop.io/orlop/api/v1alpha1"
)

func main() {
	scheme := runtime.NewScheme()
	if err := v1alpha1.AddToScheme(scheme); err != nil {
		log.Fatal(err)
	}
	for _, path := range os.Args[1:] {
		if err := rewrite(path, scheme.KnownTypes(v1alpha1.GroupVersion)); err != nil {
			log.Fatalf("%s: %v", path, err)
		}
	}
}

func rewrite(path string, kinds map[string]reflect.Type) error {
	// Without the status, which the API's own type would write out.
	var crd struct {
		APIVersion string                                     `json:"apiVersion"`
		Kind       string                                     `json:"kind"`
		Metadata   map[string]any                             `json:"metadata"`
		Spec       apiextensions.CustomResourceDefinitionSpec `json:"spec"`
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err = yaml.UnmarshalStrict(text, &crd); err != nil {
		return err
	}
	kind := crd.Spec.Names.Kind
	if kinds[kind] == nil {
		return fmt.Errorf("AddToScheme lacks the kind %s", kind)
	}
	for _, version := range crd.Spec.Versions {
		if err = narrow(kind, version.Schema.OpenAPIV3Schema, kinds[kind]); err != nil {
			return err
		}
	}
	if text, err = yaml.Marshal(crd); err != nil {
		return err
	}
	return os.WriteFile(path, append([]byte("---\n"), text...), 0o644)
}
