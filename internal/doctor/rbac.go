package doctor

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	certv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/auth/rbac/validation"

	"cleat/internal/checkup"
	"cleat/internal/installed"
)

// need is what one service account must be allowed: everywhere, or in one namespace.
type need struct {
	accountNamespace, account string
	namespace                 string
	rules                     []rbacv1.PolicyRule
}

func rule(group, resource string, verbs ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
}

// ownNeed is a need of the pod's own service account.
func (p program) ownNeed(namespace string, rules ...rbacv1.PolicyRule) need {
	account := cmp.Or(p.Pod.ServiceAccountName, "default")
	return need{accountNamespace: p.Meta.Namespace, account: account, namespace: namespace, rules: rules}
}

// runs reports whether --controllers leaves a controller on, by either of its names.
func (p program) runs(names ...string) bool {
	given := strings.Split(cmp.Or(p.Flag("controllers"), "*"), ",")
	listed := func(prefix string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return slices.Contains(given, prefix+name) })
	}
	onByDefault := slices.Contains(given, "*") && !listed("-")
	return listed("") || onByDefault
}

func (p program) controllerNeeds() []need {
	needs := []need{p.ownNeed("", rule("", "nodes", "list", "watch"))}
	if namespace, name := p.Lease(); p.Flag("leader-elect") != "false" {
		held := rule("coordination.k8s.io", "leases", "get", "update")
		held.ResourceNames = []string{name}
		needs = append(needs, p.ownNeed(namespace, held, rule("coordination.k8s.io", "leases", "create")))
	}

	separate := p.Flag("use-service-account-credentials") == "true"
	if separate {
		needs = append(needs, p.ownNeed(metav1.NamespaceSystem,
			rule("", "serviceaccounts", "get", "create"), rule("", "serviceaccounts/token", "create")))
	}

	// addController notes the rights of one controller, which uses an account of its own if they are separate.
	addController := func(account string, rules ...rbacv1.PolicyRule) {
		n := p.ownNeed("", append(rules, rule("", "events", "create", "patch"))...)
		if separate {
			n.accountNamespace, n.account = metav1.NamespaceSystem, account
		}
		needs = append(needs, n)
	}
	if p.runs("cloud-node", "cloud-node-controller") {
		addController("node-controller", rule("", "nodes", "get", "update", "patch"), rule("", "nodes/status", "patch"))
	}
	if p.runs("cloud-node-lifecycle", "cloud-node-lifecycle-controller") {
		addController("node-controller", rule("", "nodes", "get", "patch", "delete"))
	}
	if p.runs("service", "service-lb-controller") {
		needs = append(needs, p.ownNeed("", rule("", "services", "list", "watch")))
		addController("service-controller", rule("", "services/status", "patch"))
	}
	if p.routes() {
		needs = append(needs, p.routingNeeds()...)
	}
	if p.ManagesCertificates() {
		needs = append(needs, p.certificateNeeds()...)
	}
	return needs
}

// certificateNeeds are those of --manage-certificates, which always acts under the pod's own account.
func (p program) certificateNeeds() []need {
	approve := rule(certv1.GroupName, "signers", "approve")
	approve.ResourceNames = []string{certv1.KubeletServingSignerName}
	return []need{
		p.ownNeed("", approve,
			rule(certv1.GroupName, "certificatesigningrequests", "list", "watch"),
			rule(certv1.GroupName, "certificatesigningrequests/approval", "update"),
			rule("", "nodes", "patch"),
			rule("", "events", "create", "patch")),
		p.ownNeed(metav1.NamespaceDefault, rule("discovery.k8s.io", "endpointslices", "list")),
	}
}

// driverNeeds are those of the sidecars in the driver's pod. The driver itself needs rights only for --pvc-annotations.
func (p program) driverNeeds() []need {
	const storage, snapshots = "storage.k8s.io", "snapshot.storage.k8s.io"
	bySidecar := map[string][]rbacv1.PolicyRule{
		"csi-provisioner": {
			rule("", "persistentvolumes", "list", "watch", "create", "delete"),
			rule("", "persistentvolumeclaims", "get", "list", "watch", "update"),
			rule(storage, "storageclasses", "list", "watch"),
		},
		"csi-attacher": {
			rule("", "persistentvolumes", "list", "watch", "patch"),
			rule(storage, "csinodes", "list", "watch"),
			rule(storage, "volumeattachments", "list", "watch", "patch"),
			rule(storage, "volumeattachments/status", "patch"),
		},
		"csi-resizer": {
			rule("", "persistentvolumes", "list", "watch", "patch"),
			rule("", "persistentvolumeclaims", "list", "watch"),
			rule("", "persistentvolumeclaims/status", "patch"),
		},
		"csi-snapshotter": {
			rule(snapshots, "volumesnapshotclasses", "list", "watch"),
			rule(snapshots, "volumesnapshotcontents", "list", "watch"),
		},
	}

	var rules []rbacv1.PolicyRule
	for sidecar, needed := range bySidecar {
		isIt := func(c corev1.Container) bool { return installed.IsSidecar(c, sidecar) }
		if slices.ContainsFunc(p.Pod.Containers, isIt) {
			rules = append(rules, needed...)
		}
	}
	if p.Flag("pvc-annotations") == "true" {
		rules = append(rules, rule("", "persistentvolumeclaims", "get"))
	}
	return []need{p.ownNeed("", rules...)}
}

// policy is the cluster's RBAC. It is read and evaluated here, since asking the API server takes a POST.
type policy struct {
	// roles is keyed by "namespace/name", with no namespace for a ClusterRole.
	roles map[string][]rbacv1.PolicyRule
	// bindings has no namespace for a ClusterRoleBinding.
	bindings []rbacv1.RoleBinding
}

func (c *cluster) readPolicy(ctx context.Context) (policy, error) {
	api, all := c.kube.RbacV1(), metav1.ListOptions{}
	p := policy{roles: map[string][]rbacv1.PolicyRule{}}

	clusterRoles, err := api.ClusterRoles().List(ctx, all)
	if err != nil {
		return p, err
	}
	for _, role := range clusterRoles.Items {
		p.roles["/"+role.Name] = role.Rules
	}
	roles, err := api.Roles(metav1.NamespaceAll).List(ctx, all)
	if err != nil {
		return p, err
	}
	for _, role := range roles.Items {
		p.roles[role.Namespace+"/"+role.Name] = role.Rules
	}

	bindings, err := api.RoleBindings(metav1.NamespaceAll).List(ctx, all)
	if err != nil {
		return p, err
	}
	clusterBindings, err := api.ClusterRoleBindings().List(ctx, all)
	if err != nil {
		return p, err
	}
	p.bindings = bindings.Items
	for _, b := range clusterBindings.Items {
		p.bindings = append(p.bindings, rbacv1.RoleBinding{Subjects: b.Subjects, RoleRef: b.RoleRef})
	}
	return p, nil
}

// missing lists what a need lacks, like "patch services/status".
func (p policy) missing(n need) []string {
	var granted []rbacv1.PolicyRule
	for _, binding := range p.bindings {
		inScope := binding.Namespace == "" || binding.Namespace == n.namespace
		namesAccount := func(s rbacv1.Subject) bool { return n.accountIs(s, binding.Namespace) }
		if !inScope || !slices.ContainsFunc(binding.Subjects, namesAccount) {
			continue
		}

		roleNamespace := binding.Namespace
		if binding.RoleRef.Kind == "ClusterRole" {
			roleNamespace = ""
		}
		granted = append(granted, p.roles[roleNamespace+"/"+binding.RoleRef.Name]...)
	}

	_, uncovered := validation.Covers(granted, n.rules) // each has one verb, resource and group
	var rights []string
	for _, r := range uncovered {
		right := r.Verbs[0] + " " + r.Resources[0]
		if group := r.APIGroups[0]; group != "" {
			right += "." + group
		}
		if n.namespace != "" {
			right += " in " + n.namespace
		}
		rights = append(rights, right)
	}
	return rights
}

// accountIs reports whether a binding's subject stands for the need's service account.
func (n need) accountIs(s rbacv1.Subject, bindingNamespace string) bool {
	switch s.Kind {
	case rbacv1.ServiceAccountKind:
		return s.Name == n.account && cmp.Or(s.Namespace, bindingNamespace) == n.accountNamespace
	case rbacv1.UserKind:
		return s.Name == "system:serviceaccount:"+n.accountNamespace+":"+n.account
	}
	groups := []string{"system:authenticated", "system:serviceaccounts", "system:serviceaccounts:" + n.accountNamespace}
	return slices.Contains(groups, s.Name)
}

func (c *cluster) checkRBAC(_ context.Context, r *checkup.Result) {
	programs, err := c.programs()
	if err != nil {
		readFailed(r, err)
		return
	}
	hasOwnKubeconfig := func(p installed.Program) bool { return p.Flag("kubeconfig") != "" }
	programs = slices.DeleteFunc(slices.Clone(programs), hasOwnKubeconfig)
	if len(programs) == 0 {
		r.Skip("no controller or volume driver runs under a service account here")
		return
	}
	rights, err := c.policy()
	if err != nil {
		readFailed(r, err)
		return
	}

	var objects []string
	for _, p := range programs {
		objects = append(objects, p.Object())
		rights.check(r, program{p})
	}
	r.Passf("enough rights for %s", strings.Join(objects, ", "))
}

// check reports the rights that each of a program's service accounts lacks.
func (p policy) check(r *checkup.Result, subject program) {
	needs := subject.driverNeeds()
	if subject.Kind == installed.Controller {
		needs = subject.controllerNeeds()
	}
	byAccount := map[string][]string{}
	for _, n := range needs {
		account := n.accountNamespace + "/" + n.account
		byAccount[account] = append(byAccount[account], p.missing(n)...)
	}

	for _, account := range slices.Sorted(maps.Keys(byAccount)) {
		lacking := slices.Compact(slices.Sorted(slices.Values(byAccount[account])))
		if len(lacking) > 0 {
			r.Fail(checkup.Finding{
				Object:  subject.Object(),
				Problem: fmt.Sprintf("the service account %s may not %s", account, strings.Join(lacking, ", ")),
				Fix:     "add these rights to a ClusterRole that is bound to the account",
			})
		}
	}
}
