package resources

import (
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/v1alpha1"
)

func smallCluster() *v1alpha1.StorageCluster {
	return &v1alpha1.StorageCluster{Spec: v1alpha1.StorageClusterSpec{
		Memory: new(resource.MustParse("256Mi")), Cores: new(int32(1)), CPU: new(resource.MustParse("400m")),
		Drives: v1alpha1.DriveSelection{Capacity: []v1alpha1.DriveSelector{{Model: "m"}}},
	}}
}

func TestThePodIsGuaranteedAndCritical(t *testing.T) {
	pod := DaemonSet(smallCluster(), "id", nil, Install{PriorityClass: "system-node-critical"}).Spec.Template.Spec
	require.True(t, pod.HostNetwork)
	require.Equal(t, "system-node-critical", pod.PriorityClassName)
	require.Len(t, pod.Containers, 2)
	for _, c := range pod.Containers {
		require.Len(t, c.Resources.Limits, 2, c.Name)
		require.Equal(t, c.Resources.Limits, c.Resources.Requests, c.Name)
	}
	engine := pod.Containers[0]
	require.Equal(t, []string{"--socket", "/run/orlop/engine.sock", "--memory", "268435456", "--cores", "1"}, engine.Args)
	require.Equal(t, "400m", engine.Resources.Limits.Cpu().String())
	require.Equal(t, "320Mi", engine.Resources.Limits.Memory().String())
}

func TestEachCoreGetsAWholeCPUByDefault(t *testing.T) {
	cluster := smallCluster()
	cluster.Spec.Cores, cluster.Spec.CPU = new(int32(3)), nil
	engine := DaemonSet(cluster, "id", nil, Install{}).Spec.Template.Spec.Containers[0]
	require.Equal(t, []string{"--cores", "3"}, engine.Args[4:])
	require.Equal(t, "3", engine.Resources.Requests.Cpu().String())
}

func TestBothContainersSeeTheFoldersOfFileDrives(t *testing.T) {
	file := func(path string) v1alpha1.DriveSelector {
		return v1alpha1.DriveSelector{File: &v1alpha1.FileDrive{Path: path}}
	}
	dropped := func(path, reason string) v1alpha1.Drive {
		return v1alpha1.Drive{Status: v1alpha1.DriveStatus{Type: v1alpha1.DriveFile, Path: path, Conditions: []metav1.Condition{{Reason: reason}}}}
	}
	cluster := smallCluster()
	cluster.Spec.Drives.Capacity = []v1alpha1.DriveSelector{file("/usr/a.img"), file("/usr//b.img"), {Model: "m"}}
	cluster.Spec.NodeOverrides = []v1alpha1.NodeOverride{{Drives: v1alpha1.DriveSelection{Cache: []v1alpha1.DriveSelector{file("/fast/c.img")}}}}
	drives := []v1alpha1.Drive{dropped("/old/d.img", v1alpha1.ReasonClaimed), dropped("/typo/e.img", v1alpha1.ReasonUnreadable)}

	for _, c := range DaemonSet(cluster, "id", drives, Install{}).Spec.Template.Spec.Containers {
		var paths []string
		for _, mount := range c.VolumeMounts {
			if mount.Name != "state" {
				paths = append(paths, mount.MountPath)
			}
		}
		require.Equal(t, []string{"/run/orlop", "/dev", "/host/fast", "/host/old", "/host/usr"}, paths, c.Name)
	}
}

func TestHardwareOptionsBringTheirMemory(t *testing.T) {
	cluster := smallCluster()
	cluster.Spec.Hardware = v1alpha1.Hardware{Driver: v1alpha1.DriverVFIO, Accelerator: v1alpha1.AcceleratorOff, Network: v1alpha1.Network{RDMA: true, Subnets: []string{"fd00::/64"}}}
	pod := DaemonSet(cluster, "id", nil, Install{}).Spec.Template.Spec
	require.Equal(t, []string{"--vfio", "--rdma"}, pod.Containers[0].Args[6:])
	require.Subset(t, pod.Containers[1].Args, []string{"--vfio", "--subnet=fd00::/64"})
	require.Equal(t, "456Mi", pod.Containers[0].Resources.Requests.Memory().String())

	cluster.Spec.Hugepages = true
	amounts := DaemonSet(cluster, "id", nil, Install{}).Spec.Template.Spec.Containers[0].Resources.Requests
	require.Equal(t, "160Mi 392Mi", amounts.Memory().String()+" "+new(amounts["hugepages-2Mi"]).String())
}
