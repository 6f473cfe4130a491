package local_test

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"orlop.io/orlop/api/v1alpha1"
)

var corpusDir = flag.String("corpus", "", "for TestCorpus, the folder that holds the folders calgary and canterbury")

func TestCorpus(t *testing.T) {
	c := newCluster(t, memoryDir(t), leastMemory).up(t, smallDrives...)
	c.savesOnCorpora(t, map[string]float64{"calgary": 52, "canterbury": 64})
}

func TestCorpusOnACard(t *testing.T) {
	c := newCluster(t, memoryDir(t), withCards...).up(t, smallDrives...)
	c.giveCard(t, "sound")
	blocks := c.savesOnCorpora(t, map[string]float64{"calgary": 44, "canterbury": 57.9})
	c.awaitCard(t, "Sound", func(s v1alpha1.AcceleratorStatus) bool { return s.Blocks == blocks })
}

// savesOnCorpora returns how many of their blocks are not all zeros.
func (c *cluster) savesOnCorpora(t *testing.T, leastPercent map[string]float64) (blocks int64) {
	for name, least := range leastPercent {
		var data []byte
		files, _ := filepath.Glob(filepath.Join(*corpusDir, name, "*"))
		for _, file := range files {
			content, err := os.ReadFile(file)
			must(t, err)
			data = append(data, content...)
		}
		size := len(data)
		if size == 0 {
			t.Fatalf("%q has no folder %s with files. Run: make corpus CORPUS=FOLDER", *corpusDir, name)
		}
		data = append(data, make([]byte, -size&(blockSize-1))...)
		for block := range slices.Chunk(data, blockSize) {
			blocks += int64(min(1, slices.Max(block)))
		}
		host := c.volume(t, name, "16Mi", "compression=dense").connect(t, 1)
		must(t, write(host, 0, data))
		stored := c.usage(t).StoredBytes / 3
		must(t, expect(0, data, host))
		saved := 100 * (1 - float64(stored)/float64(size))
		t.Logf("%s: %d bytes take %d in each copy, which saves %.1f%%", name, size, stored, saved)
		if saved <= least {
			t.Errorf("that is not over %.1f%%", least)
		}
		host.Close()
		c.do(t, "delete", name)
	}
	return blocks
}
