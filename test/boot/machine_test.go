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

// machine is what a guest runs on.
type machine string

const (
	kvm machine = "kvm"
	// tcg is QEMU's emulation. A control plane on it needs idle processors.
	tcg machine = "tcg"
	// namespaces share the machine's kernel, and need its cgroups to be of version 1.
	namespaces machine = "namespaces"
)

func defaultMachine() machine {
	if chosen := os.Getenv("BOOT_MACHINE"); chosen != "" {
		return machine(chosen)
	}
	if _, err := os.Stat("/sys/fs/cgroup/devices"); err == nil {
		return namespaces
	}
	return kvm
}

// startQEMU returns the function that cuts the power.
func (g *guest) startQEMU() func() {
	run(g.t, "ip", "tuntap", "add", g.port(), "mode", "tap")
	built := setting(g.t, "BOOT_DIR")
	// A plain processor is emulated faster than one with vector instructions.
	processor := map[machine]string{kvm: "host", tcg: "Nehalem"}[g.machine]
	qemu := exec.Command("qemu-system-x86_64", "-accel", string(g.machine), "-cpu", processor, "-smp", "2", "-m", "3072",
		"-nodefaults", "-display", "none", "-kernel", built+"/vmlinuz", "-initrd", built+"/initrd.img",
		"-append", "root=/dev/vda rw console=ttyS0 loglevel=3 systemd.show_status=error mitigations=off init_on_alloc=0",
		"-chardev", "file,id=console,append=on,path="+g.console, "-serial", "chardev:console", "-device", "virtio-rng",
		"-drive", "if=virtio,format=raw,cache.no-flush=on,file="+g.dir+"/disk",
		"-drive", "if=virtio,format=raw,readonly=on,file="+g.dir+"/drive.iso",
		"-netdev", "tap,id=net,script=no,downscript=no,ifname="+g.port(), "-device", "virtio-net,netdev=net,romfile=,mac="+g.mac())
	qemu.Stderr = os.Stderr
	qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(g.t, qemu.Start())
	return func() {
		must(g.t, qemu.Process.Signal(syscall.SIGTERM))
		must(g.t, qemu.Wait())
		run(g.t, "ip", "link", "delete", g.port())
	}
}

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
	run(g.t, "ip", "link", "add", g.port(), "type", "veth", "peer", "eth0", "address", g.mac(), "netns", fmt.Sprint(init.Process.Pid))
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
