package local_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// spoil flips a byte wherever a node's capacity drives hold one of the marks.
func (c *cluster) spoil(t *testing.T, node int, marks [][]byte) (found int) {
	t.Helper()
	for _, name := range driveFiles[1:] {
		path := c.path(nodeName(node), name)
		image, err := os.ReadFile(path)
		must(t, err)
		drive, err := os.OpenFile(path, os.O_WRONLY, 0)
		must(t, err)
		for _, mark := range marks {
			if at := bytes.Index(image, mark); at >= 0 {
				_, err := drive.WriteAt([]byte{^mark[0]}, int64(at))
				must(t, err)
				found++
			}
		}
		must(t, drive.Close())
	}
	return found
}

func (c *cluster) testRepairOnRead(t *testing.T) {
	const node, spoilt = 2, 16
	v, data := c.anyPathVolume(t, "repair", "16Mi", "compression=none"), randomBytes(77, 16*mib)
	must(t, write(v.connect(t, 1), 0, data))
	before := c.usage(t)
	var marks [][]byte
	for i := range spoilt {
		marks = append(marks, data[i*(mib+blockSize)+100:][:16])
	}
	wantEqual(t, "blocks found on the drives", c.spoil(t, node, marks), spoilt)

	host := v.connect(t, node)
	must(t, expect(0, data, host))
	eventually(t, func() error {
		if pool := c.mustStatus(t, node).GetPool(); pool.GetRepairedBlocks() < spoilt {
			return fmt.Errorf("not all of %d blocks are repaired: %v", spoilt, pool)
		}
		return nil
	})
	pool := c.mustStatus(t, node).GetPool()
	t.Logf("%d blocks were spoilt, %d found damaged and %d repaired", spoilt, pool.GetDamagedBlocks(), pool.GetRepairedBlocks())
	wantEqual(t, "usage after the repair", c.usage(t), before)
	c.alone(t, node, func() { must(t, expect(0, data, host)) })
	c.do(t, "delete", "repair")
}

func (c *cluster) wipeAndHeal(t *testing.T, node int) {
	t.Helper()
	c.each(t, "kill", node)
	for _, name := range driveFiles {
		makeFile(t, c.path(nodeName(node), name), nil)
	}
	began := time.Now()
	c.each(t, "start", node)
	c.awaitHealthy(t)
	t.Logf("it fetched %d MiB, and the cluster was Healthy after %.1f s", c.fetched(t, node)/mib, time.Since(began).Seconds())
}

func (c *cluster) testWipedNode(t *testing.T) {
	const node = 3
	v, m := c.anyPathVolume(t, "wiped", "64Mi"), newModel(64*mib)
	host := v.connect(t, 1)
	must(t, m.fill(host))
	old := c.mustStatus(t, node).GetStore()

	l := m.startLoad(t, everyday, host)
	c.wipeAndHeal(t, node)
	must(t, l.stop())
	if c.mustStatus(t, node).GetStore() == old {
		t.Fatal("the wiped node has its old store's id")
	}
	c.alone(t, node, func() { must(t, m.verify(v.connect(t, node))) })
	c.do(t, "delete", "wiped")
}

func copyDrives(t *testing.T, from, to string) {
	t.Helper()
	for _, name := range driveFiles {
		tool(t, "", "cp", "--sparse=always", filepath.Join(from, name), to)
	}
}

func (c *cluster) testOldImage(t *testing.T) {
	const node = 1
	v, m := c.anyPathVolume(t, "image", "32Mi"), newModel(32*mib)
	host, drives, image := v.connect(t, 2), c.path(nodeName(node)), t.TempDir()

	// In the second round the map has not changed since the image, and still calls the node in sync.
	for _, evicted := range []bool{true, false} {
		must(t, m.fill(host))
		thawAPI := c.freeze(t, "control/kube-apiserver")
		thaw := c.freezeEngine(t, node)
		copyDrives(t, drives, image)
		thaw()
		thawAPI()
		must(t, m.fill(host))
		c.awaitHealthy(t)

		if !evicted {
			thawAPI = c.freeze(t, "control/kube-apiserver")
		}
		c.each(t, "kill", node)
		if evicted {
			c.awaitEvicted(t, node)
		}
		copyDrives(t, image, drives)
		c.each(t, "start", node)
		began, through := time.Now(), v.connect(t, node)
		read := make(chan error, 1)
		go func() { read <- m.verify(through) }()
		if !evicted {
			time.Sleep(2 * time.Second)
			thawAPI()
		}
		must(t, <-read)
		c.awaitHealthy(t)
		t.Logf("evicted first: %v; it fetched %d MiB, and the cluster was Healthy after %.1f s",
			evicted, c.fetched(t, node)/mib, time.Since(began).Seconds())
		must(t, m.verify(v.connectAll(t)...))
	}
	c.alone(t, node, func() { must(t, m.verify(v.connect(t, node))) })
	c.do(t, "delete", "image")
}
