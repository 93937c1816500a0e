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
	r, givenName := &runningController{}, ""
	if name := set.Lookup("cluster-name"); name.Changed {
		givenName = name.Value.String()
	}
	why := "no Deployment, StatefulSet or DaemonSet runs a controller"
	if err != nil {
		why = "this user may not list the workloads to find the controller"
	}

	r.program, err = installed.ChooseController(programs, givenName)
	if err != nil {
		return nil, err
	}
	if r.program.Kind == "" {
		if givenName == "" {
			r.warnf("%s, so the plan assumes the cluster name %q: give --cluster-name if it is another",
				why, installed.DefaultClusterName)
		}
		return r, nil
	}

	isRename := givenName != "" && givenName != r.program.ClusterName() && !r.program.HasUnknownValue("cluster-name")
	if isRename {
		r.warnf("--cluster-name is %q, but %s runs with %q: the plan shows what a change of the name would do",
			givenName, r.program.Object(), r.program.ClusterName())
	}
	for _, name := range []string{
		"cluster-name", "cluster-id", "cluster-cidr", "configure-cloud-routes", "controllers", "drain-time",
		"responder-service", "secret-namespaces",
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

// adopt gives one flag the running controller's value. Without the cluster's name and ID a plan would be wrong
// throughout. Any other value that is not known keeps its default, with a warning.
func (r *runningController) adopt(set *pflag.FlagSet, name string) error {
	if set.Changed(name) {
		return nil
	}
	for _, flag := range r.program.Flags() {
		if flag.Name != name {
			continue
		}
		if flag.Unknown {
			err := fault.Errorf("%s takes --%s from a variable whose value is not in the workload", r.program.Object(), name).
				WithFix("give --%s with that value", name)
			if name == "cluster-name" || name == "cluster-id" {
				return err
			}
			r.warnf("%v", err)
			continue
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
	if r.program.Flag("use-service-account-credentials") == "true" {
		namespace, account = metav1.NamespaceSystem, "service-controller"
	}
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
