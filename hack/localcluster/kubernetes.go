package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"orlop.io/orlop/api/v1alpha1"
)

var etcdData = filepath.Join(controlDir, "etcd")

type kubernetesPorts struct {
	Etcd     int `json:"etcd"`
	EtcdPeer int `json:"etcdPeer"`
	API      int `json:"api"`
	// The operator's.
	Metrics int `json:"metrics"`
}

// kubernetes returns etcd, and then an API server for each address.
func (c *cluster) kubernetes() []process {
	all := []process{etcd, apiServer}
	for number := 2; number <= len(c.Network.apiAddresses()); number++ {
		all = append(all, process{controlDir, fmt.Sprintf("%s-%d", apiServer.name, number)})
	}
	return all
}

func (c *cluster) apiURL(address string) string {
	return "https://" + net.JoinHostPort(address, strconv.Itoa(c.Kubernetes.API))
}

// startKubernetes starts etcd and the API servers, and installs the CRDs.
func (c *cluster) startKubernetes(ctx context.Context, reserved []*os.File) error {
	setup := exec.CommandContext(ctx, filepath.Join(c.checkout, "hack/setup/kube.sh"))
	setup.Stderr = os.Stderr
	output, err := setup.Output()
	if err != nil {
		return fmt.Errorf("finding the Kubernetes programs: %w", err)
	}
	tools := strings.TrimSpace(string(output))

	etcdURL := fmt.Sprintf("http://%s:%d", loopback, c.Kubernetes.Etcd)
	command := exec.Command(filepath.Join(tools, "etcd"), "--data-dir=etcd", "--log-level=warn",
		"--unsafe-no-fsync", "--heartbeat-interval=50", "--election-timeout=250",
		"--listen-client-urls="+etcdURL, "--advertise-client-urls="+etcdURL,
		fmt.Sprintf("--listen-peer-urls=http://%s:%d", loopback, c.Kubernetes.EtcdPeer))
	command.ExtraFiles = reserved
	if err := etcd.start(command); err != nil {
		return err
	}
	config, err := restConfig()
	if err != nil {
		return err
	}
	for i, address := range c.Network.apiAddresses() {
		server := c.kubernetes()[1+i]
		if err := server.start(c.apiServerCommand(tools, etcdURL, address)); err != nil {
			return err
		}
		config.Host = c.apiURL(address)
		if err := awaitAPIServer(ctx, server, config); err != nil {
			return err
		}
	}
	config.Host = c.apiURL(c.Network.apiAddresses()[0])
	_, err = envtest.InstallCRDs(config, envtest.CRDInstallOptions{
		Paths: []string{filepath.Join(c.checkout, "config/crd/bases")}, ErrorIfPathMissing: true, MaxTime: time.Minute,
	})
	return err
}

func (c *cluster) apiServerCommand(tools, etcdURL, address string) *exec.Cmd {
	// Agents find the servers in the Service "kubernetes", which takes no loopback address.
	reconciler := "lease"
	if net.ParseIP(address).IsLoopback() {
		reconciler = "none"
	}
	services := "10.96.0.0/24"
	if net.ParseIP(address).To4() == nil {
		services = "fd00:96::/112"
	}
	return exec.Command(filepath.Join(tools, "kube-apiserver"), "--etcd-servers="+etcdURL,
		"--bind-address="+address, "--advertise-address="+address, "--secure-port="+strconv.Itoa(c.Kubernetes.API),
		"--tls-cert-file=api.crt", "--tls-private-key-file=api.key", "--token-auth-file=tokens.csv",
		"--authorization-mode=RBAC", "--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=api.key", "--service-account-signing-key-file=api.key",
		"--service-cluster-ip-range="+services, "--endpoint-reconciler-type="+reconciler,
		"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
		"--allow-privileged", "--enable-priority-and-fairness=false", "--profiling=false")
}

func awaitAPIServer(ctx context.Context, server process, config *rest.Config) error {
	api, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return err
	}
	return await(ctx, 2*time.Minute, func(ctx context.Context) error {
		if err := checkAlive(etcd, server); err != nil {
			return err
		}
		if err := api.RESTClient().Get().AbsPath("/readyz").Do(ctx).Error(); err != nil {
			return pending("the API server: %v", err)
		}
		return nil
	})
}

func (c *cluster) writeCredentials() error {
	addresses := c.Network.apiAddresses()
	var others []net.IP
	for _, address := range addresses[1:] {
		others = append(others, net.ParseIP(address))
	}
	certificate, key, err := cert.GenerateSelfSignedCertKey(addresses[0], others, nil)
	if err != nil {
		return err
	}
	const name = "orlop-local"
	token := rand.Text()
	return errors.Join(
		os.WriteFile(filepath.Join(controlDir, "api.crt"), certificate, 0o600),
		os.WriteFile(filepath.Join(controlDir, "api.key"), key, 0o600),
		os.WriteFile(filepath.Join(controlDir, "tokens.csv"), []byte(token+",admin,admin,system:masters\n"), 0o600),
		clientcmd.WriteToFile(clientcmdapi.Config{
			Clusters: map[string]*clientcmdapi.Cluster{
				name: {Server: c.apiURL(addresses[0]), CertificateAuthorityData: certificate},
			},
			AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: token}},
			Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
			CurrentContext: name,
		}, kubeconfig))
}

func restConfig() (*rest.Config, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, err
	}
	config.QPS, config.Timeout = -1, 30*time.Second
	return config, nil
}

func newAPIClient() (client.Client, error) {
	config, err := restConfig()
	if err != nil {
		return nil, err
	}
	return apiClientFor(config)
}

func apiClientFor(config *rest.Config) (client.Client, error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(corev1.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	return client.New(config, client.Options{Scheme: scheme})
}
