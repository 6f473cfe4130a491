package resources

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"orlop.io/orlop/api/v1alpha1"
)

// Hugepages is the resource that spec.hugepages takes.
const Hugepages corev1.ResourceName = corev1.ResourceHugePagesPrefix + "2Mi"

// equip gives a node pod the options for hardware. They are flags, so that nodes change one at a time.
func equip(pod *corev1.PodSpec, spec *v1alpha1.StorageClusterSpec) {
	engine, agent := &pod.Containers[0], &pod.Containers[1]
	var extraBytes int64
	for _, option := range []struct {
		isOn          bool
		flag          string
		engine, agent bool
		// As the engine's help gives it.
		bytes int64
	}{
		{spec.Driver == v1alpha1.DriverVFIO, "--vfio", true, true, 72 << 20},
		{spec.VMD, "--vmd", false, true, 0},
		{spec.Accelerator.IsOn(), "--cards", true, true, 16 << 20},
		{spec.Network.RDMA, "--rdma", true, false, 64 << 20},
		{spec.Hugepages, "--hugepages", true, false, 0},
		{spec.Polling, "--polling", true, false, 0},
	} {
		if option.isOn && option.engine {
			engine.Args, extraBytes = append(engine.Args, option.flag), extraBytes+option.bytes
		}
		if option.isOn && option.agent {
			agent.Args = append(agent.Args, option.flag)
		}
	}
	for _, subnet := range spec.Network.Subnets {
		agent.Args = append(agent.Args, "--subnet="+subnet)
	}

	// Requests and limits are one list.
	amounts, total := engine.Resources.Limits, spec.Memory.Value()+extraBytes
	ordinary := total + kernelMemoryBytes
	if spec.Hugepages {
		const page = 2 << 20
		amounts[Hugepages] = *resource.NewQuantity(total/page*page, resource.BinarySI)
		// For the program, its connections and their sockets.
		ordinary = 2*kernelMemoryBytes + spec.Memory.Value()/8
	}
	amounts[corev1.ResourceMemory] = *resource.NewQuantity(ordinary, resource.BinarySI)

	// Each of the options with memory of its own needs a module too.
	if extraBytes > 0 {
		pod.Volumes = append(pod.Volumes, hostPath("modules", "/lib/modules", corev1.HostPathUnset))
		engine.VolumeMounts = append(engine.VolumeMounts, corev1.VolumeMount{Name: "modules", MountPath: "/lib/modules", ReadOnly: true})
	}
}
