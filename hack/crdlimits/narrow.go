package main

import (
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"

	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type schema = apiextensions.JSONSchemaProps

const (
	// The format date-time checks the calendar. It also admits lower case, any zone, and text after the end.
	clock    = `[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}`
	zone     = `(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9])`
	fraction = `(\.[0-9]+)?`
	// Too few digits and parts to add up to the 292 years at which a Duration overflows.
	duration = `0|-?([0-9]{1,5}` + fraction + `h|[0-9]{1,7}` + fraction + `m|[0-9]{1,9}` + fraction + `(s|ms|us|µs|ns)){1,6}`
	// Go takes no fraction in an exponent, and computes for hours on a long one.
	quantity = `[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?`
)

// narrow walks a schema beside the type that it was made from.
func narrow(path string, s *schema, goType reflect.Type) error {
	if goType.Kind() == reflect.Pointer {
		goType = goType.Elem()
	}
	switch {
	case goType == reflect.TypeFor[metav1.ObjectMeta]():
		// The API server decodes this itself.
	case len(s.Properties) > 0:
		return narrowFields(path, s, goType)
	case s.Items != nil:
		return narrow(path+"[]", s.Items.Schema, goType.Elem())
	case s.AdditionalProperties != nil:
		return narrow(path+".*", s.AdditionalProperties.Schema, goType.Elem())
	default:
		return narrowValue(path, s, goType)
	}
	return nil
}

func narrowFields(path string, s *schema, goType reflect.Type) error {
	for field := range goType.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		var err error
		if property, has := s.Properties[name]; has {
			err = narrow(path+"."+name, &property, field.Type)
			s.Properties[name] = property
		} else if field.Anonymous && name == "" {
			err = narrowFields(path, s, field.Type)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func narrowValue(path string, s *schema, goType reflect.Type) error {
	switch {
	case path == "StorageCluster.spec.cpu":
		narrowCPU(s)
	case goType == reflect.TypeFor[metav1.Time]():
		s.Pattern = pattern(clock+fraction+zone, "Write a time like 2027-01-31T02:00:00Z")
	case goType == reflect.TypeFor[metav1.MicroTime]():
		s.Pattern = pattern(clock+`\.[0-9]{6}`+zone, "Write a time like 2027-01-31T02:00:00.000000Z")
	case goType == reflect.TypeFor[metav1.Duration]():
		// CEL's duration is Go's parser, and the field's own rule has the better message.
		if !slices.ContainsFunc(s.XValidations, func(r apiextensions.ValidationRule) bool { return strings.Contains(r.Rule, "duration(self)") }) {
			s.Pattern = pattern(duration, "Write a duration like 90s or 1h30m")
		}
	case goType == reflect.TypeFor[resource.Quantity]():
		s.Pattern = pattern(quantity, "Write it like 512Mi or 2T, with no B and no space")
	case reflect.PointerTo(goType).Implements(reflect.TypeFor[json.Unmarshaler]()) && len(s.Enum) == 0:
		return fmt.Errorf("%s: %s has its own decoder. Add what that accepts to hack/crdlimits", path, goType)
	case s.Type == "integer":
		narrowInteger(s, goType)
	}
	if s.Type == "string" && s.Format != "" {
		// The API server does not check the type of a list that is given for a string with a format.
		refuseLists(s)
	}
	return nil
}

// narrowInteger is needed because the API server ignores the format int32, and takes a number that is within a
// billionth of a whole one, such as 1073741824.5, for an integer. CEL does not.
func narrowInteger(s *schema, goType reflect.Type) {
	least, most := -math.Exp2(float64(goType.Bits()-1)), math.Exp2(float64(goType.Bits()-1))-1
	if reflect.Zero(goType).CanUint() {
		least, most = 0, most-least
	}
	if len(s.Enum) == 0 && least > math.MinInt64 && (s.Minimum == nil || *s.Minimum < least) {
		s.Minimum = &least
	}
	if len(s.Enum) == 0 && goType.Bits() < 64 && (s.Maximum == nil || *s.Maximum > most) {
		s.Maximum = &most
	}
	s.XValidations = append(s.XValidations, apiextensions.ValidationRule{Rule: "self <= 9223372036854775807", Message: "write a whole number"})
}

// narrowCPU admits 100m to 256, as a number or as text. No type in a CRD covers both 0.5 and 500m, and a field
// without a type can have neither CEL rules nor controller-gen's markers for ranges.
func narrowCPU(s *schema) {
	const (
		milli = `([1-9][0-9]{2,4}|1[0-9]{5}|2[0-4][0-9]{4}|25[0-5][0-9]{3}|256000)m`
		cores = `0?\.[1-9][0-9]*|([1-9][0-9]?|1[0-9]{2}|2[0-4][0-9]|25[0-5])(\.[0-9]*)?|256(\.0*)?`
	)
	s.Pattern, s.MaxLength = pattern(milli+"|"+cores, "The cpu must be from 100m to 256, written like 500m, 0.5 or 2"), new(int64(24))
	s.Minimum, s.Maximum = new(0.1), new(256.0)
	// For an integer, the API server rounds that minimum down.
	s.AllOf = []schema{{Minimum: new(0.0), ExclusiveMinimum: true}}
	s.Not = &schema{Enum: []apiextensions.JSON{{Raw: []byte("true")}, {Raw: []byte("false")}}}
	s.MinProperties, s.MaxProperties = new(int64(1)), new(int64(0))
	refuseLists(s)
}

// refuseLists sets bounds that no list meets, and that hold for nothing else.
func refuseLists(s *schema) { s.MinItems, s.MaxItems = new(int64(1)), new(int64(0)) }

// pattern matches the whole text. A refusal shows only the pattern, so the advice is in it, as a branch that cannot match.
func pattern(expression, advice string) string { return "^(" + expression + ")$|$. " + advice }
