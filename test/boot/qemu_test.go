//go:build e2e

package boot

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

const (
	gibibyte = 1 << 30
	// kernelArguments leave out what is slow under emulation and has no bearing on a Node.
	kernelArguments = "root=/dev/vda rw console=ttyS0 net.ifnames=0 quiet mitigations=off cryptomgr.notests " +
		"init_on_alloc=0 fsck.mode=skip systemd.mask=ldconfig.service systemd.mask=systemd-journal-catalog-update.service"
)

// startVirtual runs the guest in QEMU, which emulates the processor. It returns the function that cuts the power.
func (g *guest) startVirtual() (func(), error) {
	built := os.Getenv("BOOT_DIR")
	command := []string{
		"--net=" + g.hostNet, "qemu-system-x86_64", "-nodefaults", "-display", "none", "-serial", "stdio",
		// On a busy machine, two emulated processors mostly wait for each other. Newer models cost more to emulate.
		"-machine", "pc", "-accel", "tcg", "-cpu", "Westmere", "-smp", "1", "-m", "4096", "-uuid", g.id,
		"-qmp", "unix:" + g.monitorPath() + ",server=on,wait=off",
		"-kernel", built + "/vmlinuz", "-initrd", built + "/initrd.img",
		"-append", kernelArguments,
		"-drive", "if=none,id=root,format=raw,cache=unsafe,file=" + g.dir + "/disk",
		"-device", "virtio-blk-pci,drive=root",
		"-drive", "if=none,id=config,format=raw,media=cdrom,file=" + g.dir + "/drive.iso",
		"-device", "virtio-scsi-pci", "-device", "scsi-cd,drive=config",
		"-device", "virtio-rng-pci",
	}
	var taps []string
	for _, n := range g.nics {
		taps = append(taps,
			fmt.Sprintf("tuntap add %s mode tap vnet_hdr", n.cable()),
			fmt.Sprintf("link set %s mtu %d master %s up", n.cable(), n.mtu, n.bridge))
		command = append(command,
			"-netdev", fmt.Sprintf("tap,id=%s,ifname=%[1]s,script=no,downscript=no", n.cable()),
			"-device", fmt.Sprintf("virtio-net-pci,netdev=%s,mac=%s,host_mtu=%d,romfile=", n.cable(), n.mac, n.mtu))
	}
	if err := configureLinks(g.hostNet, taps...); err != nil {
		return nil, err
	}

	log, err := os.OpenFile(g.console, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	qemu := exec.Command("nsenter", command...)
	qemu.Stdout, qemu.Stderr = log, log
	qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setsid: true}
	if err := qemu.Start(); err != nil {
		return nil, err
	}

	g.volumes = map[string]int{}
	return func() {
		_ = qemu.Process.Kill()
		_ = qemu.Wait()
		g.removeCables()
	}, nil
}

func (g *guest) monitorPath() string { return g.dir + "/qmp" }

// volumeFile holds a volume's data, beside the guests' folders so that it outlasts a server.
func (g *guest) volumeFile(id string) string { return filepath.Join(filepath.Dir(g.dir), id+".volume") }

// driveName is QEMU's name for a volume, which may have at most 31 characters.
func driveName(id string) string { return "volume-" + id[:18] }

// plugVolume adds a virtio disk. As with libvirt, the guest sees the first 20 characters of the serial.
func (g *guest) plugVolume(id string, sizeGiB int) error {
	file := g.volumeFile(id)
	if _, err := execute("truncate", fmt.Sprintf("--size=%dG", sizeGiB), file); err != nil {
		return err
	}

	// QEMU closes a drive of this kind when its device is removed.
	drive := fmt.Sprintf("drive_add 0 if=none,id=%s,format=raw,file=%s", driveName(id), file)
	if err := g.tellQEMU("human-monitor-command", object{"command-line": drive}); err != nil {
		return err
	}
	return g.tellQEMU("device_add", object{
		"driver": "virtio-blk-pci", "id": "disk-" + id, "drive": driveName(id), "serial": id,
	})
}

func (g *guest) resizeVolume(id string, sizeGiB int) error {
	return g.tellQEMU("block_resize", object{"device": driveName(id), "size": sizeGiB * gibibyte})
}

func (g *guest) unplugVolume(id string) error {
	return g.tellQEMU("device_del", object{"id": "disk-" + id})
}

// tellQEMU runs one command of QMP.
func (g *guest) tellQEMU(command string, arguments object) error {
	conn, err := net.Dial("unix", g.monitorPath())
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))

	answers := json.NewDecoder(conn)
	for _, request := range []object{{"execute": "qmp_capabilities"}, {"execute": command, "arguments": arguments}} {
		if err := json.NewEncoder(conn).Encode(request); err != nil {
			return err
		}
		if err := readQMPAnswer(answers); err != nil {
			return fmt.Errorf("%s on %s: %w", command, g.name, err)
		}
	}
	return nil
}

// readQMPAnswer passes over QEMU's greeting and its events.
func readQMPAnswer(answers *json.Decoder) error {
	for {
		var message object
		if err := answers.Decode(&message); err != nil {
			return err
		}
		if failure, failed := message["error"]; failed {
			return fmt.Errorf("QEMU answers %v", failure)
		}
		if _, returned := message["return"]; returned {
			return nil
		}
	}
}
