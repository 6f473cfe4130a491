package local_test

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
)

// processes lists all that work in the cluster's folder, whatever its pid files say.
func (c *cluster) processes(t *testing.T) (pids []int) {
	t.Helper()
	all, err := procfs.AllProcs()
	must(t, err)
	for _, process := range all {
		if dir, _ := process.Cwd(); strings.HasPrefix(dir, c.path()+"/") {
			pids = append(pids, process.PID)
		}
	}
	slices.Sort(pids)
	return pids
}

func TestBadCommandLines(t *testing.T) {
	c := newCluster(t, filepath.Join(t.TempDir(), "unused"))
	for line, message := range map[string]string{
		"":                      "no command",
		"upp":                   `no command "upp"`,
		"up 3":                  `no command "up" with the arguments`,
		"up --node 3":           "unknown flag",
		"up --nodes 0":          "from 1 to 16",
		"up --cache 255Mi":      "from 256Mi to 16Ti",
		"up --capacity 17Ti":    "from 256Mi to 16Ti",
		"up --capacity 2GB":     "written like",
		"down --nodes 3":        "only for up",
		"usage --any-path":      "only for volume",
		"add":                   "holds no cluster",
		"volume v 0":            "SIZE must be",
		"volume v 1e30":         "SIZE must be",
		"volume v 1Gi compress": "key=value",
		"volume v 1Gi":          "holds no cluster",
		"usage":                 "holds no cluster",
		"start 1":               "holds no cluster",
	} {
		c.refuses(t, strings.Fields(line), message)
	}
	c.do(t, "down")
	if _, err := os.Stat(c.dir); err == nil {
		t.Fatal("a refused command made the folder")
	}
}

// TestInterface follows one folder through its life. Its path is relative, and too long for a socket.
func TestInterface(t *testing.T) {
	workDir := t.TempDir()
	c := newCluster(t, filepath.Join(workDir, "my cluster, "+strings.Repeat("long", 30), "[x]"), leastMemory)
	c.workDir = workDir
	notes := makeFile(t, c.path("notes"), []byte("mine"))

	// A script's pipes must close when the command ends, whatever their numbers.
	pipeEnd, pipe, err := os.Pipe()
	must(t, err)
	up := c.command("--dir="+c.dirArgument(), "up", "--nodes", "2", "--cache", "256Mi", "--capacity", "300Mi")
	up.Stdout, up.Stderr, up.ExtraFiles = pipe, t.Output(), slices.Repeat([]*os.File{pipe}, 20)
	up.WaitDelay = 5 * time.Second
	must(t, up.Run())
	must(t, pipe.Close())
	must(t, pipeEnd.SetDeadline(time.Now().Add(5*time.Second)))
	stdout, err := io.ReadAll(pipeEnd)
	must(t, err)
	wantEqual(t, "up's stdout", string(stdout), "")

	for i, size := range []int64{256 * mib, 300 * mib, 300 * mib} {
		info, err := os.Stat(c.path("node-2", driveFiles[i]))
		must(t, err)
		wantEqual(t, driveFiles[i], info.Size(), size)
		wantEqual(t, "sparse", info.Sys().(*syscall.Stat_t).Blocks*512 < size/2, true)
	}
	running := c.processes(t)
	wantEqual(t, "processes", len(running), 8)
	c.refuses(t, []string{"up"}, "already runs")
	c.refuses(t, []string{"kill", "3"}, "from 1 to 2")
	c.refuses(t, []string{"start", "node-1"}, "from 1 to 2")
	c.each(t, "start", 1, 2)
	wantEqual(t, "processes after commands that change nothing", fmt.Sprint(c.processes(t)), fmt.Sprint(running))

	printed, err := c.command("volume", "--dir", c.dirArgument(), "My_Volume", "10M", "compression=dense").Output()
	must(t, err)
	const path = `\{"node":"node-%d","address":"127.0.0.1","port":\d+\}`
	if !regexp.MustCompile(fmt.Sprintf(`^\{"nqn":"nqn\.[^"]+","hostNqn":"nqn\.[^"]+","paths":\[`+path+","+path+`\]\}\n$`, 1, 2)).Match(printed) {
		t.Fatalf("volume printed %q", printed)
	}
	v := c.volume(t, "My_Volume", "1Gi")
	data := randomBytes(1, mib)
	must(t, write(v.connect(t, 2), 0, data))
	wantEqual(t, "copies", c.usage(t).StoredBytes/mib, 2)

	c.each(t, "kill", 1, 2)
	c.each(t, "kill", 1)
	wantEqual(t, "processes after kill", len(c.processes(t)), 4)
	again, err := c.try("volume", "My_Volume", "10M")
	must(t, err)
	wantEqual(t, "the paths of dead nodes", string(again), string(printed))
	c.refuses(t, []string{"usage"}, "node-1 is down", "start 1")
	_, err = net.Dial("tcp", v.options(1).Address)
	wantError(t, err, syscall.ECONNREFUSED)
	wantError(t, bindPort(t, v.Paths[0].Port), syscall.EADDRINUSE)
	c.checkSparesStrangers(t)

	c.each(t, "start", 2)
	c.each(t, "start", 1)
	// A script's own kill returns before the engine is gone.
	c.signal(t, "node-1/engine", syscall.SIGKILL)
	c.each(t, "start", 1)
	v.onEachPath(t, func(host disk) error { return expect(0, data, host) })

	c.signal(t, "node-2/engine", syscall.SIGSTOP)
	c.do(t, "down")
	wantEqual(t, "processes after down", len(c.processes(t)), 0)
	c.do(t, "down")
	c.refuses(t, []string{"start", "1"}, "is down")
	c.refuses(t, []string{"up", "--nodes", "3"}, "--nodes 2 --cache 256Mi --capacity 300Mi")

	hosts := c.up(t).anyPathVolume(t, "My_Volume", "10M").connectAll(t)
	must(t, write(hosts[0], mib, data))
	must(t, expect(0, slices.Concat(data, data), hosts...))
	c.do(t, "delete", "My_Volume")
	c.do(t, "delete", "My_Volume")
	printed, err = c.try("usage")
	must(t, err)
	wantEqual(t, "usage", string(printed), `{"logicalBytes":0,"storedBytes":0}`+"\n")
	_, err = os.Stat(notes)
	must(t, err)
}

// bindPort takes a port as the kernel would for a socket that wants any free one.
func bindPort(t *testing.T, port int) error {
	t.Helper()
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	must(t, err)
	defer func() { must(t, syscall.Close(fd)) }()
	return syscall.Bind(fd, &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}})
}

// checkSparesStrangers makes it look as if dead node 1's pid had gone to another process.
func (c *cluster) checkSparesStrangers(t *testing.T) {
	t.Helper()
	stranger := exec.Command("sleep", "600")
	must(t, stranger.Start())
	for _, name := range []string{"engine.pid", "engine.id"} {
		text, err := os.ReadFile(c.path("node-1", name))
		must(t, err)
		must(t, os.WriteFile(c.path("node-1", name), regexp.MustCompile(`^\d+`).ReplaceAll(text, fmt.Append(nil, stranger.Process.Pid)), 0o600))
	}
	c.each(t, "kill", 1)
	must(t, stranger.Process.Signal(syscall.SIGTERM))
	wantEqual(t, "the stranger's end", fmt.Sprint(stranger.Wait()), "signal: terminated")
}
