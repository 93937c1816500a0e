package migrate

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/installed"
)

// This file has what the move to cleat's chart and its way back share: one release takes the work over from another.
//
// The successor starts first wherever that is safe, so that a failure leaves the predecessor at work. Controllers are
// safe side by side if they share their Leases. Two node pods never are: they use one socket, and the one that stops
// takes the kubelet's registration with it. But if both claim the same port of the Node, the scheduler starts the new
// pod only when the old one has gone, Node by Node.

// nodePort is the host port of the node pods in the peer's chart and in cleat's.
const nodePort = 9808

// role is one of the three workloads, by the name of its component in cleat's chart.
type role string

const (
	roleController       role = "controller"
	roleDriverController role = "csi-controller"
	roleDriverNode       role = "csi-node"
)

func roleOf(program installed.Program) role {
	switch {
	case program.Kind == installed.Controller:
		return roleController
	case program.Workload == installed.DaemonSet:
		return roleDriverNode
	}
	return roleDriverController
}

func withRole(programs []installed.Program, r role) (installed.Program, bool) {
	i := slices.IndexFunc(programs, func(program installed.Program) bool { return roleOf(program) == r })
	if i < 0 {
		return installed.Program{}, false
	}
	return programs[i], true
}

// sharesLease reports whether a controller elects its leader by the Leases that cleat's chart uses. Those of the
// driver's sidecars lie in the pod's namespace.
func sharesLease(program installed.Program) bool {
	if program.Kind == installed.Controller {
		namespace, name := program.Lease()
		usualNamespace, usualName := installed.Program{}.Lease()
		elects := cmp.Or(program.Flag("leader-elect"), "true") == "true"
		return elects && namespace == usualNamespace && name == usualName
	}

	for _, container := range program.Pod.Containers {
		if name := sidecarOf(container); name == "" || name == "liveness" || name == "registrar" {
			continue
		}
		sidecar := installed.Program{Container: container}
		namespace := cmp.Or(sidecar.Flag("leader-election-namespace"), program.Meta.Namespace)
		if sidecar.Flag("leader-election") != "true" || namespace != program.Meta.Namespace {
			return false
		}
	}
	return true
}

func claimsNodePort(program installed.Program) bool {
	isNodePort := func(port corev1.ContainerPort) bool { return port.ContainerPort == nodePort }
	return program.Pod.HostNetwork && slices.ContainsFunc(program.Pod.Containers, func(c corev1.Container) bool {
		return slices.ContainsFunc(c.Ports, isNodePort)
	})
}

// toleratesTwin reports whether a workload may exist beside one of the same role for which this holds too.
func toleratesTwin(program installed.Program) bool {
	if roleOf(program) == roleDriverNode {
		return claimsNodePort(program)
	}
	return sharesLease(program)
}

// securePort is the port of the Node on which a controller serves.
func securePort(controller installed.Program) string {
	return cmp.Or(controller.Flag("secure-port"), "10258")
}

// stop deletes workloads that cannot exist beside their successors, and waits until their pods have gone.
func (p *planner) stop(programs []installed.Program) {
	var commands []string
	for _, program := range programs {
		commands = append(commands, p.kubectl(program.Meta.Namespace,
			"delete", nameOf(program), "--cascade=foreground", "--ignore-not-found", p.timeout()))
	}
	p.step("Stop what cannot run beside its successor. Traffic and mounted volumes go on. If a Node is down, this "+
		"waits for it: delete the pod there with --force.", commands...)
}

// keep returns the commands that stop a helm upgrade from deleting objects. An uninstall would not heed them: it
// looks for the annotation in the release's manifest, and not on the object.
func (p *planner) keep(objects []*Object) (commands []string) {
	for _, object := range objects {
		if object.Resource != "" {
			name := object.Resource + "/" + object.Name
			commands = append(commands, p.kubectl(object.Namespace, "annotate", "--overwrite", name, keepAnnotation))
		}
	}
	return commands
}

func (r *Release) objectsToKeep() []*Object {
	return slices.DeleteFunc(slices.Clone(r.current().Objects), func(o *Object) bool { return !o.mustBeKept(r.Name) })
}

// reassign returns the command that lets another release adopt an object.
func (p *planner) reassign(object *Object, namespace, release string) string {
	return p.kubectl(object.Namespace, "annotate", "--overwrite", object.Resource+"/"+object.Name,
		releaseNameKey+"="+release, releaseNamespaceKey+"="+namespace)
}

func (p *planner) reassignCSIDriver(namespace, release string) string {
	return p.reassign(&Object{Resource: "csidriver", Name: driverName}, namespace, release)
}

// emptyChart is a chart without templates. An upgrade to it removes all objects of a release but those that are kept.
func emptyChart(name string) (folder string, file File) {
	return "./" + name, File{
		Name: name + "/Chart.yaml", Content: fmt.Sprintf("apiVersion: v2\nname: %s\nversion: 1.0.0\n", name),
	}
}

// sidecarOf returns a sidecar's key in the values of cleat's chart, and "" for any other container.
func sidecarOf(container corev1.Container) string {
	for _, key := range []string{"provisioner", "attacher", "resizer", "snapshotter", "registrar", "liveness"} {
		if strings.Contains(container.Name, key) {
			return key
		}
	}
	return ""
}
