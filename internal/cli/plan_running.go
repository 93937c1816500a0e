package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/pflag"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/client-go/kubernetes"

	"cleat/internal/fault"
	"cleat/internal/installed"
)

// runningController is the controller that a cluster runs, cleat or not, from which a plan takes what it is not given.
type runningController struct {
	// program has no Kind if none was found.
	program  installed.Program
	warnings []string
}

// adoptRunningFlags gives the flags that bear on a plan, and are not set, the values of the running controller.
func adoptRunningFlags(ctx context.Context, kube kubernetes.Interface, set *pflag.FlagSet) (*runningController, error) {
	programs, err := installed.Find(ctx, kube)
	if err != nil && !apierrors.IsForbidden(err) {
		return nil, fault.Errorf("look for the running controller: %w", err).WithFix("check --kubeconfig and --context")
	}
	r := &runningController{program: installed.First(programs, installed.Controller)}
	if r.program.Kind == "" {
		why := "no Deployment, StatefulSet or DaemonSet runs a controller"
		if err != nil {
			why = "this user may not list the workloads to find the controller"
		}
		if name := set.Lookup("cluster-name"); !name.Changed {
			r.warnf("%s, so the plan assumes the cluster name %q: give --cluster-name if it is another", why, name.Value)
		}
		return r, nil
	}

	if err := r.compareNames(set.Lookup("cluster-name"), programs); err != nil {
		return nil, err
	}
	for _, name := range []string{
		"cluster-name", "cluster-id", "cluster-cidr", "configure-cloud-routes", "controllers", "drain-time",
	} {
		if err := r.adopt(set, name); err != nil {
			return nil, err
		}
	}
	if id := set.Lookup("cluster-id"); id.Value.String() == "" {
		return r, id.Value.Set(r.fallbackIdentity(ctx, kube))
	}
	return r, nil
}

func (r *runningController) warnf(format string, args ...any) {
	r.warnings = append(r.warnings, fmt.Sprintf(format, args...))
}

// compareNames warns of a given name that is not the running one. Without a given name, the controllers must agree.
func (r *runningController) compareNames(given *pflag.Flag, programs []installed.Program) error {
	nameOf := func(p installed.Program) string { return cmp.Or(p.Flag(given.Name), given.DefValue) }
	running := nameOf(r.program)
	if given.Changed {
		isUnknown := func(flag installed.Flag) bool { return flag.Name == given.Name && flag.Unknown }
		if given.Value.String() != running && !slices.ContainsFunc(r.program.Flags(), isUnknown) {
			r.warnf("--cluster-name is %q, but %s runs with %q: the plan shows what a change of the name would do",
				given.Value, r.program.Object(), running)
		}
		return nil
	}

	for _, other := range programs {
		if other.Kind == installed.Controller && !other.IsStopped() && nameOf(other) != running {
			return fault.Errorf("%s has the cluster name %q, and %s has %q",
				r.program.Object(), running, other.Object(), nameOf(other)).WithFix("choose one with --cluster-name")
		}
	}
	return nil
}

func (r *runningController) adopt(set *pflag.FlagSet, name string) error {
	if set.Changed(name) {
		return nil
	}
	for _, flag := range r.program.Flags() {
		if flag.Name != name {
			continue
		}
		if flag.Unknown {
			return fault.Errorf("%s takes --%s from a variable whose value is not in the workload", r.program.Object(), name).
				WithFix("give --%s with that value", name)
		}
		if err := set.Set(name, flag.Value); err != nil {
			return fault.Errorf("%s: %w", r.program.Object(), err).WithFix("give --%s with a valid value", name)
		}
	}
	return nil
}

// fallbackIdentity returns the UID of the Service default/kubernetes if the controller's account may not read the
// namespace kube-system, as under the roles of cloud-provider-openstack. The controller then marks load balancers with
// that UID, and a plan with an administrator's rights would propose to mark them all anew. In doubt it returns "".
func (r *runningController) fallbackIdentity(ctx context.Context, kube kubernetes.Interface) string {
	if r.program.Flag("kubeconfig") != "" {
		return "" // it does not use its pod's account
	}
	namespace, account := r.program.Meta.Namespace, cmp.Or(r.program.Pod.ServiceAccountName, "default")
	question := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User:   serviceaccount.MakeUsername(namespace, account),
		Groups: append(serviceaccount.MakeGroupNames(namespace), "system:authenticated"),
		ResourceAttributes: &authorizationv1.ResourceAttributes{
			Verb: "get", Resource: "namespaces", Namespace: metav1.NamespaceSystem, Name: metav1.NamespaceSystem,
		},
	}}
	answer, err := kube.AuthorizationV1().SubjectAccessReviews().Create(ctx, question, metav1.CreateOptions{})
	if err != nil || answer.Status.Allowed {
		return ""
	}
	service, err := kube.CoreV1().Services(metav1.NamespaceDefault).Get(ctx, "kubernetes", metav1.GetOptions{})
	if err != nil {
		return ""
	}
	return string(service.UID)
}

// getenv is os.Getenv, with the controller's own OS_CCM_REGIONAL if this process has none. That variable decides the
// form of a Node's provider ID.
func (r *runningController) getenv(name string) string {
	if value, isSet := os.LookupEnv(name); isSet || name != "OS_CCM_REGIONAL" {
		return value
	}
	for _, variable := range slices.Backward(r.program.Container.Env) {
		if variable.Name == name {
			return variable.Value
		}
	}
	return ""
}
