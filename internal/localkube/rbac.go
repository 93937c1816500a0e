package localkube

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
)

const tokenLife = 365 * 24 * time.Hour

// ChartRules is what the Helm chart of cloud-provider-openstack lets its controller do, and so all
// that cleat may count on after an image swap. It cannot get a Service, nor read a Namespace.
func ChartRules() []rbacv1.PolicyRule {
	rule := func(group, resource string, verbs ...string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
	}
	return []rbacv1.PolicyRule{
		rule("coordination.k8s.io", "leases", "get", "create", "update"),
		rule("", "events", "create", "patch", "update"),
		rule("", "nodes", "*"),
		rule("", "nodes/status", "patch"),
		rule("", "services", "list", "watch", "patch", "update"),
		rule("", "services/status", "patch"),
		rule("", "serviceaccounts", "get", "create"),
		rule("", "serviceaccounts/token", "create"),
		rule("", "persistentvolumes", "*"),
		rule("", "endpoints", "get", "list", "watch", "create", "update"),
		rule("", "configmaps", "get", "list", "watch"),
		rule("", "secrets", "get", "list", "watch"),
	}
}

// AddUser makes a service account in kube-system that may do what rules say, in every namespace.
// The rules are in force when it returns.
func (c *Cluster) AddUser(ctx context.Context, name string, rules []rbacv1.PolicyRule) (User, error) {
	token, err := c.addAccount(ctx, name)
	if err != nil {
		return User{}, fmt.Errorf("add service account %q: %w", name, err)
	}

	user, err := newUser(filepath.Join(c.dir, name+".kubeconfig"), c.Config.Host, c.Config.CAData, token)
	if err != nil {
		return User{}, err
	}
	if len(rules) == 0 {
		return user, nil
	}

	err = c.grant(ctx, name, rules)
	if err == nil {
		err = user.awaitRule(ctx, rules[0])
	}
	if err != nil {
		return User{}, fmt.Errorf("give service account %q its rights: %w", name, err)
	}
	return user, nil
}

func (c *Cluster) addAccount(ctx context.Context, name string) (token string, err error) {
	accounts := c.Client.CoreV1().ServiceAccounts(metav1.NamespaceSystem)
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}}
	if _, err = accounts.Create(ctx, account, metav1.CreateOptions{}); err != nil {
		return "", err
	}

	spec := authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(tokenLife.Seconds()))}
	answer, err := accounts.CreateToken(ctx, name, &authenticationv1.TokenRequest{Spec: spec}, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	return answer.Status.Token, nil
}

func (c *Cluster) grant(ctx context.Context, account string, rules []rbacv1.PolicyRule) error {
	meta := metav1.ObjectMeta{Name: "localkube:" + account}
	role := &rbacv1.ClusterRole{ObjectMeta: meta, Rules: rules}
	if _, err := c.Client.RbacV1().ClusterRoles().Create(ctx, role, metav1.CreateOptions{}); err != nil {
		return err
	}
	_, err := c.Client.RbacV1().ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta,
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role.Name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: metav1.NamespaceSystem, Name: account}},
	}, metav1.CreateOptions{})
	return err
}

// awaitRule waits for the authorizer, which learns of a new role through a cache.
func (u User) awaitRule(ctx context.Context, rule rbacv1.PolicyRule) error {
	question := &authorizationv1.SelfSubjectRulesReview{
		Spec: authorizationv1.SelfSubjectRulesReviewSpec{Namespace: metav1.NamespaceDefault},
	}
	return wait.PollUntilContextTimeout(ctx, pollInterval, time.Minute, true, func(ctx context.Context) (bool, error) {
		answer, err := u.Client.AuthorizationV1().SelfSubjectRulesReviews().Create(ctx, question, metav1.CreateOptions{})
		if err != nil {
			return false, err
		}
		return inForce(rule, answer.Status), nil
	})
}

func inForce(rule rbacv1.PolicyRule, have authorizationv1.SubjectRulesReviewStatus) bool {
	forResources := slices.ContainsFunc(have.ResourceRules, func(r authorizationv1.ResourceRule) bool {
		return slices.Equal(r.Resources, rule.Resources) && slices.Equal(r.Verbs, rule.Verbs)
	})
	forURLs := slices.ContainsFunc(have.NonResourceRules, func(r authorizationv1.NonResourceRule) bool {
		return slices.Equal(r.NonResourceURLs, rule.NonResourceURLs) && slices.Equal(r.Verbs, rule.Verbs)
	})
	return forResources || forURLs
}
