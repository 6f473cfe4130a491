package main

import (
	"fmt"
	"os"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/resource"
)

const (
	maxNodes = 16
	// memoryVariable lets tests run engines with less than the default memory.
	memoryVariable = "ORLOP_TEST_MEMORY"
)

// shape is what a folder's first `up` fixes. Only `add` changes it.
type shape struct {
	Nodes    int   `json:"nodes"`
	Copies   int   `json:"copies"`
	Cache    int64 `json:"cacheBytes"`
	Capacity int64 `json:"capacityBytes"`
}

func (s shape) String() string {
	return fmt.Sprintf("--nodes %d --cache %s --capacity %s", s.Nodes, quantity(s.Cache), quantity(s.Capacity))
}

type shapeFlags struct {
	set             *pflag.FlagSet
	nodes           *int
	cache, capacity *string
}

func (f *shapeFlags) register(set *pflag.FlagSet) {
	*f = shapeFlags{set, set.Int("nodes", 3, ""), set.String("cache", "512Mi", ""), set.String("capacity", "2Gi", "")}
}

// resolve takes what the flags leave out from the folder's earlier cluster, if it has one.
func (f *shapeFlags) resolve(earlier shape) (s shape, err error) {
	if s.Nodes = *f.nodes; s.Nodes < 1 || s.Nodes > maxNodes {
		return s, fmt.Errorf("--nodes must be from 1 to %d, not %d", maxNodes, s.Nodes)
	}
	s.Copies = min(3, s.Nodes)
	if s.Cache, err = parseSize("--cache", *f.cache, 256<<20, 16<<40); err != nil {
		return s, err
	}
	if s.Capacity, err = parseSize("--capacity", *f.capacity, 256<<20, 16<<40); err != nil {
		return s, err
	}
	if earlier == (shape{}) {
		return s, nil
	}
	if f.set.Changed("nodes") && s.Nodes != earlier.Nodes ||
		f.set.Changed("cache") && s.Cache != earlier.Cache ||
		f.set.Changed("capacity") && s.Capacity != earlier.Capacity {
		return s, fmt.Errorf("the folder holds a cluster with %s. "+
			"Give those values to start it again, or remove the folder to make a new one", earlier)
	}
	return earlier, nil
}

func engineMemory() (int64, error) {
	if text := os.Getenv(memoryVariable); text != "" {
		return parseSize(memoryVariable, text, 256<<20, 1<<40)
	}
	return 1 << 30, nil
}

func parseSize(what, text string, least, most int64) (int64, error) {
	size, err := resource.ParseQuantity(text)
	if err != nil || size.CmpInt64(least) < 0 || size.CmpInt64(most) > 0 {
		return 0, fmt.Errorf("%s must be a size from %s to %s, written like 512Mi or 10Gi, not %q",
			what, quantity(least), quantity(most), text)
	}
	return size.Value(), nil
}

func quantity(bytes int64) *resource.Quantity { return resource.NewQuantity(bytes, resource.BinarySI) }
