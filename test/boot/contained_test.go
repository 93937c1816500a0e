//go:build e2e

package boot

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// startContained returns the function that cuts the power.
func (g *guest) startContained() (func(), error) {
	cgroup := fmt.Sprintf("cleat-boot-%d-%s", os.Getpid(), g.name)
	terminal, err := g.openTerminal()
	if err != nil {
		return nil, err
	}

	init := exec.Command("./contain", g.dir, cgroup)
	init.Stdout, init.Stderr = terminal, terminal
	init.SysProcAttr = &syscall.SysProcAttr{
		Pdeathsig: syscall.SIGKILL, Setsid: true,
		Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC,
	}
	input, err := init.StdinPipe()
	if err != nil {
		return nil, err
	}
	defer input.Close() // lets the guest boot
	if err := init.Start(); err != nil {
		return nil, err
	}

	cutPower := func() {
		g.removeCables()
		_ = init.Process.Kill()
		_ = init.Wait()
		terminal.Close()
		g.removeCgroups(cgroup)
	}
	return cutPower, g.addVeths(init.Process.Pid)
}

// addVeths connects the network namespace of a process to the guest's bridges.
func (g *guest) addVeths(pid int) error {
	var commands []string
	for i, n := range g.nics {
		commands = append(commands,
			fmt.Sprintf("link add %s mtu %d type veth peer eth%d mtu %[2]d address %[4]s netns %[5]d",
				n.cable(), n.mtu, i, n.mac, pid),
			fmt.Sprintf("link set %s master %s up", n.cable(), n.bridge))
	}
	return configureLinks(g.hostNet, commands...)
}

// openTerminal returns a terminal whose output is added to the guest's console log.
func (g *guest) openTerminal() (*os.File, error) {
	log, err := os.OpenFile(g.console, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return nil, err
	}
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0); err != nil {
		return nil, err
	}
	number, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	if err != nil {
		return nil, err
	}
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}

	go func() {
		defer master.Close()
		defer log.Close()
		_, _ = io.Copy(log, master)
	}()
	return terminal, nil
}

func (g *guest) removeCgroups(name string) {
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		g.t.Error(err)
	}
	for line := range strings.Lines(string(own)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		var folders []string
		top := filepath.Join("/sys/fs/cgroup", strings.TrimPrefix(fields[1], "name="), fields[2], name)
		_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				folders = append(folders, path)
			}
			return nil
		})
		for _, folder := range slices.Backward(folders) {
			if err := os.Remove(folder); err != nil {
				g.t.Error(err)
			}
		}
	}
}
