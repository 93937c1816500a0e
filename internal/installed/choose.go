package installed

import (
	"cmp"
	"slices"

	"cleat/internal/fault"
)

// DefaultClusterName is the --cluster-name of a controller that is given none.
const DefaultClusterName = "kubernetes"

// ClusterName returns a controller's --cluster-name. It is the default also if the value is not known.
func (p Program) ClusterName() string { return cmp.Or(p.Flag("cluster-name"), DefaultClusterName) }

// ChooseController returns the controller that serves the cluster, whose name may be given. A management cluster can
// also run the controllers of other clusters. Then the name must choose, and if it fits none the result has no Kind.
func ChooseController(all []Program, clusterName string) (Program, error) {
	first := First(all, Controller)
	running := slices.DeleteFunc(slices.Clone(all), func(p Program) bool { return p.Kind != Controller || p.IsStopped() })
	other := slices.IndexFunc(running, func(p Program) bool { return p.ClusterName() != first.ClusterName() })
	if other < 0 {
		return first, nil
	}

	if clusterName == "" {
		return Program{}, fault.Errorf("%s has the cluster name %q, and %s has %q",
			first.Object(), first.ClusterName(), running[other].Object(), running[other].ClusterName()).
			WithFix("choose one with --cluster-name")
	}
	named := slices.DeleteFunc(running, func(p Program) bool { return p.ClusterName() != clusterName })
	return First(named, Controller), nil
}
