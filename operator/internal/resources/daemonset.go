package resources

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/runtime"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/internal/ports"
)

// RevisionAnnotation is on a node pod, and stands for all else in its template.
const RevisionAnnotation = "orlop.io/revision"

const (
	socketDir = "/run/orlop"
	socket    = socketDir + "/engine.sock"
	// The folders of file drives are mounted below this, so that they hide nothing in the image.
	hostRoot = "/host"

	// The kernel charges the engine's socket buffers and page tables to its container.
	kernelMemoryBytes = 64 << 20
	agentMemoryBytes  = 128 << 20
	agentMilliCPU     = 250
)

// Install is what the installation, not the StorageCluster, decides about the node pods.
type Install struct {
	Namespace        string
	Image            string
	ImagePullPolicy  corev1.PullPolicy
	ImagePullSecrets []string
	ServiceAccount   string
	PriorityClass    string
	// Its address is not used.
	Ports v1alpha1.Endpoint
	// Otherwise cert-manager or an administrator keeps the engines' certificate.
	IssuesCertificates bool
}

func (i Install) pullSecrets() (secrets []corev1.LocalObjectReference) {
	for _, name := range i.ImagePullSecrets {
		secrets = append(secrets, corev1.LocalObjectReference{Name: name})
	}
	return secrets
}

// DaemonSet runs an engine and an agent on each selected node. They are two containers, so that
// the agent's death leaves the engine alone. The spec must have its memory, as from WithMemory.
func DaemonSet(cluster *v1alpha1.StorageCluster, clusterID string, drives []v1alpha1.Drive, install Install) *appsv1.DaemonSet {
	discovers := onlyDiscovers(cluster, drives)
	if discovers {
		cluster = least(cluster)
	}
	volumes := []corev1.Volume{
		{Name: "socket", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}},
		hostPath("dev", "/dev", corev1.HostPathDirectory),
		hostPath("state", v1alpha1.StateDir, corev1.HostPathDirectoryOrCreate),
	}
	mounts := []corev1.VolumeMount{{Name: "socket", MountPath: socketDir}, {Name: "dev", MountPath: "/dev"}}
	for _, folder := range fileFolders(cluster, drives) {
		name := fmt.Sprintf("files-%.6x", sha256.Sum256([]byte(folder)))
		volumes = append(volumes, hostPath(name, folder, corev1.HostPathDirectoryOrCreate))
		mounts = append(mounts, corev1.VolumeMount{Name: name, MountPath: hostRoot + folder})
	}

	podLabels := Labels()
	podLabels[v1alpha1.NameLabel] = v1alpha1.NodePodName

	set := &appsv1.DaemonSet{
		ObjectMeta: metav1.ObjectMeta{
			Name: v1alpha1.NodePodName, Namespace: install.Namespace, Labels: podLabels,
		},
		Spec: appsv1.DaemonSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: map[string]string{v1alpha1.NameLabel: v1alpha1.NodePodName}},
			// The operator deletes each old pod when the shards can do without it.
			UpdateStrategy: appsv1.DaemonSetUpdateStrategy{Type: appsv1.OnDeleteDaemonSetStrategyType},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{
					Labels:      podLabels,
					Annotations: map[string]string{"kubectl.kubernetes.io/default-container": "agent", FormatAnnotation: strconv.Itoa(v1alpha1.DriveFormat)},
				},
				Spec: corev1.PodSpec{
					Containers:         []corev1.Container{engine(cluster, install, mounts), agent(cluster, install, mounts)},
					Volumes:            volumes,
					HostNetwork:        true,
					PriorityClassName:  install.PriorityClass,
					ServiceAccountName: install.ServiceAccount,
					ImagePullSecrets:   install.pullSecrets(),
					Affinity:           affinity(cluster.Spec.NodeSelector, clusterID),
					NodeSelector:       platformLabels(),
					Tolerations:        slices.Concat(cluster.Spec.Tolerations, removalTolerations()),
					EnableServiceLinks: new(false),
				},
			},
		},
	}
	equip(&set.Spec.Template.Spec, &cluster.Spec)
	if discovers {
		yield(&set.Spec.Template.Spec)
	}
	// A deletion in the foreground takes what the cluster owns at once, whatever holds the cluster itself.
	if !slices.Contains(cluster.Finalizers, v1alpha1.VolumesFinalizer) {
		set.OwnerReferences = v1alpha1.OwnedBy("StorageCluster", cluster)
	}
	template, err := json.Marshal(set.Spec.Template)
	runtime.Must(err)
	set.Spec.Template.Annotations[RevisionAnnotation] = fmt.Sprintf("%.8x", sha256.Sum256(template))
	return set
}

// WithMemory is a copy of the cluster whose engines get so many bytes.
func WithMemory(cluster *v1alpha1.StorageCluster, bytes int64) *v1alpha1.StorageCluster {
	cluster = cluster.DeepCopy()
	cluster.Spec.Memory = resource.NewQuantity(bytes, resource.BinarySI)
	return cluster
}

// PodRequests is the memory and the hugepages that a node pod asks for, with an engine of so many bytes.
func PodRequests(spec *v1alpha1.StorageClusterSpec, bytes int64) corev1.ResourceList {
	sized := *spec
	sized.Memory = resource.NewQuantity(bytes, resource.BinarySI)
	pod := corev1.PodSpec{Containers: []corev1.Container{container("engine", Install{}, 0, 0), {}}}
	equip(&pod, &sized)
	engine := pod.Containers[0].Resources.Requests
	return corev1.ResourceList{
		corev1.ResourceMemory: *resource.NewQuantity(engine.Memory().Value()+agentMemoryBytes, resource.BinarySI), Hugepages: engine[Hugepages],
	}
}

// onlyDiscovers is true for a cluster that lists the nodes' drives, and has and wants none.
func onlyDiscovers(cluster *v1alpha1.StorageCluster, drives []v1alpha1.Drive) bool {
	return len(driveSelectors(cluster)) == 0 && cluster.Spec.Adopt == "" && cluster.Status.ShardMap == "" && !slices.ContainsFunc(drives, IsClaimed)
}

// least is the cluster with the smallest engine, which takes all its memory as it starts.
func least(cluster *v1alpha1.StorageCluster) *v1alpha1.StorageCluster {
	cluster = WithMemory(cluster, 256<<20)
	cluster.Spec.Cores, cluster.Spec.Hugepages, cluster.Spec.Polling = new(int32(1)), false, false
	return cluster
}

// yield keeps a pod that serves no I/O from preempting workloads, and lets it fit beside them.
func yield(pod *corev1.PodSpec) {
	pod.PriorityClassName = ""
	for i := range pod.Containers {
		amounts := &pod.Containers[i].Resources
		amounts.Requests = amounts.Limits.DeepCopy()
		amounts.Requests[corev1.ResourceCPU] = resource.MustParse("10m")
	}
}

// affinity takes in the nodes that still hold copies, so that one which is deselected can be drained.
func affinity(selector map[string]string, clusterID string) *corev1.Affinity {
	if len(selector) == 0 {
		return nil
	}
	term := func(labels map[string]string) (term corev1.NodeSelectorTerm) {
		for _, key := range slices.Sorted(maps.Keys(labels)) {
			term.MatchExpressions = append(term.MatchExpressions,
				corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{labels[key]}})
		}
		return term
	}
	return &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{term(selector), term(map[string]string{v1alpha1.MemberLabel: clusterID})},
	}}}
}

func engine(cluster *v1alpha1.StorageCluster, install Install, mounts []corev1.VolumeMount) corev1.Container {
	memory, cores := cluster.Spec.Memory.Value(), int64(*cluster.Spec.Cores)
	milliCPU := 1000 * cores
	if cluster.Spec.CPU != nil {
		milliCPU = cluster.Spec.CPU.MilliValue()
	}
	c := container("engine", install, milliCPU, 0) // Its memory follows the hardware options.
	c.Args = []string{"--socket", socket, "--memory", strconv.FormatInt(memory, 10), "--cores", strconv.FormatInt(cores, 10)}
	c.VolumeMounts = mounts
	// With these, the scheduler says so when another pod has the ports.
	c.Ports = []corev1.ContainerPort{
		{Name: "nvme", ContainerPort: install.Ports.NVMePort, HostPort: install.Ports.NVMePort},
		{Name: "nvme-tls", ContainerPort: install.Ports.NVMeTLSPort, HostPort: install.Ports.NVMeTLSPort},
		{Name: "peer", ContainerPort: install.Ports.PeerPort, HostPort: install.Ports.PeerPort},
	}
	return c
}

func agent(cluster *v1alpha1.StorageCluster, install Install, mounts []corev1.VolumeMount) corev1.Container {
	c := container("agent", install, agentMilliCPU, agentMemoryBytes)
	c.Args = []string{
		"--cluster=" + cluster.Name, "--namespace=" + install.Namespace, "--node-name=$(NODE_NAME)", "--address=$(HOST_IP)",
		"--engine-socket=" + socket, "--state-dir=" + v1alpha1.StateDir, "--host-root=" + hostRoot, "--pod-revision=$(POD_REVISION)",
	}
	c.Args = append(c.Args, ports.Flags(install.Ports)...)
	c.Ports = []corev1.ContainerPort{{Name: "query", ContainerPort: install.Ports.QueryPort, HostPort: install.Ports.QueryPort}}
	c.Env = []corev1.EnvVar{
		fieldEnv("NODE_NAME", "spec.nodeName"),
		fieldEnv("HOST_IP", "status.hostIP"),
		fieldEnv("POD_REVISION", "metadata.annotations['"+RevisionAnnotation+"']"),
		{Name: "GOMEMLIMIT", Value: strconv.Itoa(agentMemoryBytes * 3 / 4)},
	}
	c.VolumeMounts = append(slices.Clone(mounts), corev1.VolumeMount{Name: "state", MountPath: v1alpha1.StateDir})
	return c
}

// container has Guaranteed QoS, because the node's memory reclaim can wait on the engine.
func container(name string, install Install, milliCPU, memoryBytes int64) corev1.Container {
	amounts := corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewMilliQuantity(milliCPU, resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(memoryBytes, resource.BinarySI),
	}
	return corev1.Container{
		Name:                     name,
		Image:                    install.Image,
		ImagePullPolicy:          install.ImagePullPolicy,
		Command:                  []string{"/usr/local/bin/orlop-" + name},
		Resources:                corev1.ResourceRequirements{Requests: amounts, Limits: amounts},
		SecurityContext:          &corev1.SecurityContext{Privileged: new(true), RunAsUser: new(int64(0))},
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
}

func driveSelectors(cluster *v1alpha1.StorageCluster) []v1alpha1.DriveSelector {
	selectors := slices.Concat(cluster.Spec.Drives.Cache, cluster.Spec.Drives.Capacity)
	for _, override := range cluster.Spec.NodeOverrides {
		selectors = slices.Concat(selectors, override.Drives.Cache, override.Drives.Capacity)
	}
	return selectors
}

// IsClaimed is true for a drive that belongs to a store, also while its agent is silent.
func IsClaimed(drive v1alpha1.Drive) bool {
	return slices.ContainsFunc(drive.Status.Conditions, func(c metav1.Condition) bool { return c.Reason == v1alpha1.ReasonClaimed })
}

// fileFolders includes those of claimed files, which stay in their store when the spec drops them.
func fileFolders(cluster *v1alpha1.StorageCluster, drives []v1alpha1.Drive) []string {
	var folders []string
	for _, selector := range driveSelectors(cluster) {
		if selector.File != nil {
			folders = append(folders, path.Dir(selector.File.Path))
		}
	}
	for _, drive := range drives {
		if IsClaimed(drive) && drive.Status.Type == v1alpha1.DriveFile {
			folders = append(folders, path.Dir(drive.Status.Path))
		}
	}
	slices.Sort(folders)
	return slices.Compact(folders)
}

func hostPath(name, folder string, kind corev1.HostPathType) corev1.Volume {
	return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: folder, Type: &kind}}}
}

func fieldEnv(name, field string) corev1.EnvVar {
	return corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: field}}}
}
