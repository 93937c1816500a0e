package migrate

import "fmt"

// requireObservedWorkloads keeps the commands from running on another cluster, or for a second time. Many clusters have
// a context of the same name, and the steps are safe only from the state that was observed.
func (p *planner) requireObservedWorkloads() {
	for _, program := range p.cluster.Programs {
		read := p.kubectl(program.Meta.Namespace,
			"get", nameOf(program), "-o", "jsonpath={.metadata.uid}/{.metadata.generation}")
		observed := fmt.Sprintf("%s/%d", program.Meta.UID, program.Meta.Generation)
		p.require(fmt.Sprintf(`[ "$(%s)" = %s ]`, read, shellLine(observed)),
			program.Object()+" has changed, or this is another cluster. Run cleat doctor --migrate again.")
	}
}

// requireNewFile protects a file of that name, which may hold the operator's edits or the values of another cluster.
func (p *planner) requireNewFile(name string) {
	p.require(fmt.Sprintf("[ ! -e %s ]", shellLine(name)),
		name+" exists, and would be overwritten. Rename it, or use a folder for each cluster.")
}

func (p *planner) require(test, message string) {
	command := fmt.Sprintf("%s ||\n  { %s >&2; exit 1; }", test, shellLine("echo", message))
	p.plan.Preconditions = appendOnce(p.plan.Preconditions, command)
}
