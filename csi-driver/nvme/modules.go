package nvme

import (
	"compress/gzip"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// load makes sure of a driver. Only sysfs is believed, because modprobe may fail for one that is built in.
// Sysfs lists such a driver too, if it has parameters.
func (i *Initiator) load(ctx context.Context, module string) error {
	if i.hasModule(module) {
		return nil
	}
	_, err := run(ctx, "modprobe", module)
	if !i.hasModule(module) {
		err = errors.Join(err, i.loadGzipped(ctx, module))
	}
	if i.hasModule(module) {
		return nil
	} else if err == nil {
		return errors.New("modprobe did not load it")
	}
	return err
}

func (i *Initiator) hasModule(module string) bool {
	return exists(i.Sys, "module", strings.ReplaceAll(module, "-", "_"))
}

// loadGzipped does modprobe's work where the modules are compressed with gzip. Debian's reads only xz and zstd.
func (i *Initiator) loadGzipped(ctx context.Context, module string) error {
	// If this fails, modprobe has already said why.
	steps, _ := run(ctx, "modprobe", "--show-depends", module)
	for step := range strings.Lines(steps) {
		// Such as: insmod /lib/modules/6.6.8/kernel/drivers/nvme/host/nvme-core.ko.gz multipath=N
		words := strings.Fields(step)
		if len(words) < 2 || words[0] != "insmod" {
			continue
		}
		name, gzipped := strings.CutSuffix(filepath.Base(words[1]), ".ko.gz")
		if !gzipped || i.hasModule(name) {
			continue
		}
		if err := insertGzipped(ctx, words[1], words[2:]); err != nil && !i.hasModule(name) {
			return err
		}
	}
	return nil
}

func insertGzipped(ctx context.Context, path string, parameters []string) error {
	packed, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = packed.Close() }()
	content, err := gzip.NewReader(packed)
	if err != nil {
		return err
	}
	plain, err := os.CreateTemp("", "*.ko")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(plain.Name()) }()
	_, err = io.Copy(plain, content)
	if err = errors.Join(err, plain.Close()); err != nil {
		return err
	}
	_, err = run(ctx, "insmod", append([]string{plain.Name()}, parameters...)...)
	return err
}

// run's error is what the program printed, if anything.
func run(ctx context.Context, program string, args ...string) (string, error) {
	output, err := exec.CommandContext(ctx, program, args...).CombinedOutput()
	text := strings.TrimSpace(string(output))
	if err != nil && text != "" {
		return "", errors.New(text)
	}
	return text, err
}
