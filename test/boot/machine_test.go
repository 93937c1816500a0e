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
func (g *guest) startContained() func() {
	cgroup := fmt.Sprintf("cleat-boot-%d-%s", os.Getpid(), g.name)
	terminal := g.openTerminal()
	init := exec.Command("./contain", g.dir, cgroup)
	init.Stdout, init.Stderr = terminal, terminal
	init.SysProcAttr = &syscall.SysProcAttr{
		Pdeathsig: syscall.SIGKILL, Setsid: true,
		Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC,
	}
	input, err := init.StdinPipe()
	must(g.t, err)
	must(g.t, init.Start())
	run(g.t, "ip", "link", "add", g.port(), "type", "veth", "peer", "eth0", "address", g.mac(), "netns",
		fmt.Sprint(init.Process.Pid))
	input.Close()
	return func() {
		_ = exec.Command("ip", "link", "delete", g.port()).Run() // gone already if the guest has died
		_ = init.Process.Kill()
		_ = init.Wait()
		terminal.Close()
		g.removeCgroups(cgroup)
	}
}

// openTerminal returns a terminal whose output is added to the guest's console log.
func (g *guest) openTerminal() *os.File {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	must(g.t, err)
	must(g.t, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	must(g.t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	must(g.t, err)
	log, err := os.OpenFile(g.console, os.O_WRONLY|os.O_APPEND, 0)
	must(g.t, err)
	go func() {
		defer master.Close()
		defer log.Close()
		_, _ = io.Copy(log, master)
	}()
	return terminal
}

func (g *guest) removeCgroups(name string) {
	own, err := os.ReadFile("/proc/self/cgroup")
	must(g.t, err)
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
