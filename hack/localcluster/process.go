package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// process is a detached program. In its folder, NAME.log has its output, NAME.pid is for users, and
// NAME.id tells it from a later process with the same pid.
type process struct {
	dir, name string
}

func (p process) file(suffix string) string { return filepath.Join(p.dir, p.name+suffix) }

// start runs the command in a session of its own, with none of the caller's files.
func (p process) start(command *exec.Cmd) error {
	inherited, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		return err
	}
	for _, entry := range inherited {
		if fd, _ := strconv.Atoi(entry.Name()); fd > 2 {
			syscall.CloseOnExec(fd)
		}
	}
	output, err := os.OpenFile(p.file(".log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer func() { _ = output.Close() }()
	command.Dir, command.Stdout, command.Stderr = p.dir, output, output
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := command.Start(); err != nil {
		return fmt.Errorf("%w. Run: make build", err)
	}
	if err := p.record(command.Process.Pid); err != nil {
		return errors.Join(err, command.Process.Kill())
	}
	return nil
}

func (p process) record(pid int) error {
	id, _, err := identify(pid)
	if err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(p.file(".id"), []byte(id), 0o644),
		os.WriteFile(p.file(".pid"), fmt.Appendln(nil, pid), 0o644))
}

// identify returns what no other process has had or will have.
func identify(pid int) (id string, stat procfs.ProcStat, err error) {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return "", stat, err
	}
	proc, err := procfs.NewProc(pid)
	if err == nil {
		stat, err = proc.Stat()
	}
	return fmt.Sprintf("%d %d %s", pid, stat.Starttime, boot), stat, err
}

// find looks the process up in the kernel's table, which also lists zombies.
func (p process) find() (stat procfs.ProcStat, found bool) {
	recorded, err := os.ReadFile(p.file(".id"))
	if err != nil {
		return stat, false
	}
	first, _, _ := strings.Cut(string(recorded), " ")
	pid, _ := strconv.Atoi(first)
	id, stat, err := identify(pid)
	return stat, err == nil && id == string(recorded)
}

func (p process) listed() bool {
	_, found := p.find()
	return found
}

// pid is zero once the process has let go of its files and ports.
func (p process) pid() int {
	stat, found := p.find()
	// The first thread can be a zombie while others still run.
	if !found || stat.State == "Z" && stat.NumThreads <= 1 {
		return 0
	}
	return stat.PID
}

func (p process) alive() bool { return p.pid() != 0 }

// dying is true between someone's SIGKILL and the end of the process.
func (p process) dying() bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.pid()))
	_, rest, _ := strings.Cut(string(status), "ShdPnd:")
	var signals uint64
	_, _ = fmt.Sscanf(rest, "%x", &signals)
	return signals&(1<<(syscall.SIGKILL-1)) != 0
}

// kill sends SIGKILL to all of the processes that are alive, and then waits for them to end.
func kill(processes ...process) error {
	for _, p := range processes {
		pid := p.pid()
		if pid == 0 {
			continue
		}
		// The handle is a pidfd, so a second look after taking it leaves no room for reuse.
		handle, err := os.FindProcess(pid)
		if err == nil && p.pid() == pid {
			err = handle.Kill()
		}
		if err != nil && !errors.Is(err, os.ErrProcessDone) {
			return fmt.Errorf("killing %s (pid %d): %w", p.file(""), pid, err)
		}
	}
	return await(context.Background(), time.Minute, func(context.Context) error {
		for _, p := range processes {
			if pid := p.pid(); pid != 0 {
				return pending("%s (pid %d) to end", p.file(""), pid)
			}
		}
		return nil
	})
}

// checkAlive explains the first of the processes that has ended.
func checkAlive(processes ...process) error {
	for _, p := range processes {
		if !p.alive() {
			output, _ := os.ReadFile(p.file(".log"))
			lines := strings.Split(strings.TrimSpace(string(output)), "\n")
			return fmt.Errorf("%s is not running. %s ends with:\n%s",
				p.file(""), p.file(".log"), strings.Join(lines[max(0, len(lines)-10):], "\n"))
		}
	}
	return nil
}
