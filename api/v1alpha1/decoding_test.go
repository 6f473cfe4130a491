package v1alpha1_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	kubejson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
)

// As JSON. Each is tried in every field, whatever the field's type.
var oddValues = strings.Fields(`
	true false [] [1] ["a"] [[]] [null] {} {"a":1} "" "a" "0" "true" "\u0000" "\ud800"

	0 1 -1 3 512 4096 0.5 -0.5 1.0 1e3 1e-7 1e19 1e300 1.0000000001 3.000000001 512.0000001 1073741824.5 128 256 32768 65536
	2147483647 2147483648 -2147483649 4294967296 9007199254740993 9223372036854775807 9223372036854775808 -9223372036854775809

	"2027-01-01T00:00:00Z" "2027-01-01T00:00:00.000000Z" "2027-01-01T00:00:00.5Z" "2027-01-01T00:00:00.1234567890123Z"
	"2027-01-01t00:00:00z" "2027-01-01T00:00:00z" "2027-01-01t00:00:00.000000Z" "2027-01-01T00:00:00x5Z" "2027-01-01T00:00:00,5Z"
	"2027-01-01T00:00:00Zt" "2027-01-01T00:00:00Z\n" "2027-01-01T00:00:00+99:99" "2027-01-01T00:00:00.000000-25:00"
	"2027-01-01T00:00:00+01:00" "2027-02-30T00:00:00Z" "2027-01-01T24:00:00Z" "2027-06-30T23:59:60Z" "0000-01-01T00:00:00Z"
	"2027-01-01T00:00:00" "2027-01-01\u002000:00:00Z" "2027-01-01"

	"3s" "1h30m" "1.5h" "-3s" "3S" "3\u0020s" "1d" "1w" "P1D" "3s\n" "2562048h" "9223372037s" "99999999999999999999ns"
	"99999h99999h99999h99999h99999h99999h" "999999999s999999999s999999999s999999999s999999999s999999999s999999999s999999999s999999999s999999999s"

	"1Gi" "500m" "0.5" "1." ".5" "." "+1" "1e9" "1E" "1e" "1e9.5" "1e.5" "1e-99" "1e99999999999999999999" "1GB" "1gi" "1Ki" "1K"
	"\u00201Gi" "1Gi\n" "1,5Gi" "9999999Ei" "0x10" "1_000" "１"
`)

// field is a place in a kind's schema.
type field struct {
	path   string
	schema apiextensions.JSONSchemaProps
	// Puts a value at that place in an object that has nothing else.
	embed func(value any) any
}

// withAllBelow lists the field and those in it. A list or an object keeps only its type.
func (f field) withAllBelow() (fields []field) {
	below := func(step string, schema apiextensions.JSONSchemaProps, wrap func(any) any) {
		fields = append(fields, field{f.path + step, schema, func(value any) any { return f.embed(wrap(value)) }}.withAllBelow()...)
	}
	for _, name := range slices.Sorted(maps.Keys(f.schema.Properties)) {
		below("."+name, f.schema.Properties[name], func(value any) any { return map[string]any{name: value} })
	}
	if items := f.schema.Items; items != nil {
		below("[]", *items.Schema, func(value any) any { return []any{value} })
	}
	if values := f.schema.AdditionalProperties; values != nil {
		below(".*", *values.Schema, func(value any) any { return map[string]any{"key": value} })
	}
	f.schema = shallow(f.schema)
	return append(fields, f)
}

func shallow(schema apiextensions.JSONSchemaProps) apiextensions.JSONSchemaProps {
	switch schema.Type {
	case "object":
		return apiextensions.JSONSchemaProps{Type: schema.Type, XPreserveUnknownFields: schema.XPreserveUnknownFields}
	case "array":
		items := shallow(*schema.Items.Schema)
		return apiextensions.JSONSchemaProps{Type: schema.Type, MaxItems: new(int64(1)), Items: &apiextensions.JSONSchemaPropsOrArray{Schema: &items}}
	}
	schema.Default = nil
	return schema
}

// testEveryField copies each field's schema into a CRD where all stand side by side. So no value is refused for what
// its neighbours lack, and a new field needs no sample. The real CRD's other rules can only refuse more.
func testEveryField(t *testing.T, server *apitest.Server) {
	for _, crd := range installedCRDs(t, server) {
		kind := crd.Spec.Names.Kind
		t.Run(kind, func(t *testing.T) {
			fields := map[string]field{}
			for i, f := range (field{kind, *crd.Spec.Versions[0].Schema.OpenAPIV3Schema, func(value any) any { return value }}).withAllBelow() {
				fields[fmt.Sprint("field", i)] = f
			}
			installSideBySide(t, server, kind, fields)
			admissions := 0
			for _, value := range oddValues {
				for name, stored := range admitted(t, server, kind, fields, value) {
					text, err := json.Marshal(fields[name].embed(stored))
					require.NoError(t, err)
					object, err := server.Scheme().New(v1alpha1.GroupVersion.WithKind(kind))
					require.NoError(t, err)
					if err := kubejson.Unmarshal(text, object); err != nil {
						t.Errorf("%s admits %s: %v", fields[name].path, value, err)
					}
					admissions++
				}
			}
			require.Greater(t, admissions, len(fields))
		})
	}
}

func installedCRDs(t *testing.T, server *apitest.Server) []apiextensions.CustomResourceDefinition {
	require.NoError(t, apiextensions.AddToScheme(server.Scheme()))
	var list apiextensions.CustomResourceDefinitionList
	require.NoError(t, server.List(t.Context(), &list))
	crds := slices.DeleteFunc(list.Items, func(crd apiextensions.CustomResourceDefinition) bool { return crd.Spec.Group == trialGroup })
	require.NotEmpty(t, crds)
	return crds
}

// testCostWithoutMaxLength has the server estimate the rules' cost as Kubernetes 1.31 to 1.33 do.
func testCostWithoutMaxLength(t *testing.T, server *apitest.Server) {
	var unbound func(schema *apiextensions.JSONSchemaProps)
	unbound = func(schema *apiextensions.JSONSchemaProps) {
		if schema.XIntOrString {
			schema.MaxLength = nil
		}
		if schema.Items != nil {
			unbound(schema.Items.Schema)
		}
		for name, property := range schema.Properties {
			unbound(&property)
			schema.Properties[name] = property
		}
	}
	for _, crd := range installedCRDs(t, server) {
		unbound(crd.Spec.Versions[0].Schema.OpenAPIV3Schema)
		crd.Spec.Group = "older.orlop.io"
		crd.ObjectMeta = metav1.ObjectMeta{Name: crd.Spec.Names.Plural + "." + crd.Spec.Group}
		require.NoError(t, server.Create(t.Context(), &crd, client.DryRunAll))
	}
}

const trialGroup = "trial.orlop.io"

func installSideBySide(t *testing.T, server *apitest.Server, kind string, fields map[string]field) {
	schema := &apiextensions.JSONSchemaProps{Type: "object", Properties: map[string]apiextensions.JSONSchemaProps{}}
	for name, f := range fields {
		schema.Properties[name] = f.schema
	}
	plural := strings.ToLower(kind) + "s"
	require.NoError(t, server.Create(t.Context(), &apiextensions.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{Name: plural + "." + trialGroup},
		Spec: apiextensions.CustomResourceDefinitionSpec{
			Group: trialGroup, Scope: apiextensions.ClusterScoped, Names: apiextensions.CustomResourceDefinitionNames{Kind: kind, Plural: plural},
			Versions: []apiextensions.CustomResourceDefinitionVersion{
				{Name: "v1", Served: true, Storage: true, Schema: &apiextensions.CustomResourceValidation{OpenAPIV3Schema: schema}},
			},
		},
	}))
	apitest.Eventually(t, func(c *assert.CollectT) { assert.NoError(c, server.Create(t.Context(), trial(kind, nil))) })
	require.NoError(t, server.Delete(t.Context(), trial(kind, nil)))
}

func trial(kind string, values map[string]any) *unstructured.Unstructured {
	object := map[string]any{"apiVersion": trialGroup + "/v1", "kind": kind, "metadata": map[string]any{"name": "trial"}}
	maps.Copy(object, values)
	return &unstructured.Unstructured{Object: object}
}

var fieldName = regexp.MustCompile(`\bfield[0-9]+\b`)

// admitted gives the value to all fields, and takes out those that are refused until the rest get through. It returns
// what the server would store in each.
func admitted(t *testing.T, server *apitest.Server, kind string, fields map[string]field, value string) map[string]any {
	values := map[string]any{}
	for name := range fields {
		values[name] = json.RawMessage(value)
	}
	for {
		object := trial(kind, values)
		err := server.Create(t.Context(), object, client.DryRunAll, client.FieldValidation(metav1.FieldValidationIgnore))
		if err == nil {
			maps.DeleteFunc(object.Object, func(name string, _ any) bool { return values[name] == nil })
			return object.Object
		}
		require.True(t, apierrors.IsInvalid(err), "%s: %v", value, err)
		before := len(values)
		for _, name := range fieldName.FindAllString(err.Error(), -1) {
			delete(values, name)
		}
		require.Less(t, len(values), before, "%s: %v", value, err)
	}
}

// testStoredBeforeTheRules stores clusters under a CRD that checks nothing, and then puts the real one back.
func testStoredBeforeTheRules(t *testing.T, server *apitest.Server) {
	require.NoError(t, apiextensions.AddToScheme(server.Scheme()))
	ctx, crd := t.Context(), &apiextensions.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: "storageclusters.orlop.io"}}
	swapped := &apiextensions.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)}
	swap := func(refuses bool) {
		require.NoError(t, server.Change(ctx, crd, func() {
			validation := crd.Spec.Versions[0].Schema
			validation.OpenAPIV3Schema, swapped = swapped, validation.OpenAPIV3Schema
		}))
		apitest.Eventually(t, func(c *assert.CollectT) {
			_, err := tryManifest(t, server, clusterHead+"spec: {cores: 0}")
			assert.Equal(c, refuses, err != nil, err)
		})
	}
	times := map[string]string{"lower": `"2027-01-01t00:00:00z"`, "zone": `"2027-01-01T00:00:00+99:99"`, "list": `[]`}
	swap(false)
	for name, at := range times {
		object := &unstructured.Unstructured{}
		require.NoError(t, yaml.Unmarshal([]byte(clusterHead+"spec: {cpu: '1e0', scrub: {rate: 1Gi, at: "+at+"}, drives: {capacity: [{minSize: 900m}]}, "+
			"nodeOverrides: [{name: a, drives: {capacity: [{minSize: 2T, maxSize: 1T}]}}]}"), object))
		object.SetName(name)
		require.NoError(t, server.Create(ctx, object))
	}
	swap(true)

	require.NoError(t, server.List(ctx, &v1alpha1.StorageClusterList{}))
	for name := range times {
		cluster := &v1alpha1.StorageCluster{}
		require.NoError(t, server.Get(ctx, client.ObjectKey{Name: name}, cluster))
		require.Equal(t, "1Gi", cluster.Spec.Scrub.Rate.String())
		if name == "lower" {
			require.Equal(t, time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC), cluster.Spec.Scrub.At.UTC())
		} else {
			require.Nil(t, cluster.Spec.Scrub.At)
		}

		// The operator's writes go on, and so do a user's to other fields.
		patch := func(text string) error {
			return server.Patch(ctx, cluster, client.RawPatch(types.MergePatchType, []byte(text)))
		}
		cluster.Status.ID = "some"
		require.NoError(t, server.Status().Update(ctx, cluster))
		require.NoError(t, patch(`{"metadata": {"finalizers": ["orlop.io/volumes"]}, "spec": {"cores": 2}}`))
		require.ErrorContains(t, patch(`{"spec": {"drives": {"capacity": [{"minSize": "800m"}]}}}`), "at least 1M")
		require.NoError(t, patch(`{"spec": {"scrub": {"at": null}, "drives": {"capacity": [{"minSize": "900M"}]}}}`))
	}
}
