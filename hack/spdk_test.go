package hack_test

import (
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
)

const fetchSPDK = ` "$HACK/setup/spdk-source.sh" "$PWD/tree"`

func TestATarballOfSPDKMustMatchItsHash(t *testing.T) {
	dir := t.TempDir()
	const spdk, pack = "ceph/src/nvmeof/gateway/spdk/", "; tar -cf ceph.tar ceph; SPDK_SOURCE=ceph.tar"
	refusal := fail(t, dir, "mkdir -p "+spdk+"; echo 26.01.0 >"+spdk+"VERSION; ln -s VERSION "+spdk+"link"+pack+fetchSPDK)
	require.NoDirExists(t, filepath.Join(dir, "tree"))
	found := regexp.MustCompile(`has the hash (\w{64})`).FindStringSubmatch(refusal)
	require.NotNil(t, found, refusal)
	fetch := pack + " SPDK_HASH=" + found[1] + fetchSPDK

	require.Equal(t, "26.01.0", succeed(t, dir, "touch -d 2001-01-01 "+spdk+"VERSION; touch ceph/src/other"+fetch+"; cat tree/link; rm -r tree; mv ceph good"))
	for _, change := range []string{"echo >>" + spdk + "VERSION", "touch " + spdk + "new", "ln -sf other " + spdk + "link"} {
		require.Contains(t, fail(t, dir, "rm -rf ceph; cp -a good ceph; "+change+fetch), "it was not built", change)
		require.NoDirExists(t, filepath.Join(dir, "tree"))
	}
}

func TestATagOfSPDKMustMatchItsCommit(t *testing.T) {
	dir := t.TempDir()
	const local = "export GIT_ALLOW_PROTOCOL=file; "
	commit := succeed(t, dir, local+`git init -q dpdk; echo 25.11 >dpdk/VERSION; git -C dpdk add .; git -C dpdk commit -qm first
		git init -q spdk; cd spdk; git submodule -q add "file://$OLDPWD/dpdk"; git commit -qm first; git tag -am v1 v1; git rev-parse HEAD`)
	source := local + `SPDK_SOURCE="file://$PWD/spdk#v1"`

	require.Contains(t, fail(t, dir, source+fetchSPDK), "has the hash "+commit+", and not 2ef883ef")
	fetch := source + " SPDK_HASH=" + commit + fetchSPDK
	require.Equal(t, "25.11", succeed(t, dir, fetch+"; cat tree/dpdk/VERSION; rm -rf tree"))
	require.Contains(t, fail(t, dir, "git -C spdk commit -qm moved --allow-empty; git -C spdk tag -f v1; "+fetch), "it was not built")
	require.NoDirExists(t, filepath.Join(dir, "tree"))
}
