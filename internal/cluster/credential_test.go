package cluster_test

import (
	"testing"
	"testing/synctest"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/cluster"
	"cleat/internal/config"
	"cleat/internal/sim"
)

func TestAnAdministratorsClusterGetsNoCredentialThatOctaviaRefuses(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newMemoryScene(t, 0)
		admin := s.cloud.AddUser(sim.User{
			Name: "root", Password: "word", Admin: true, Roles: []string{"member"},
			ProjectIDs: []string{s.cloud.Seed().ProjectID},
		})
		s.options.Login.Username, s.options.Login.Password = admin.Name, config.Secret(admin.Password)
		s.logIn(&config.Config{Global: s.options.Login})
		wantWords(t, s.update(), "answered 403", "it has the roles member;", "load-balancer_member")
		_, err := s.client.CoreV1().Secrets(system).Get(t.Context(), "cloud-config", metav1.GetOptions{})
		if !apierrors.IsNotFound(err) {
			t.Errorf("the cluster got the credential: %v", err)
		}

		narrow := s.cloud.AddApplicationCredential(sim.ApplicationCredential{Roles: []sim.Role{{Name: "member"}}})
		plan := s.plan(func(o *cluster.Options) {
			o.Credential = &config.Global{
				ApplicationCredentialID: narrow.ID, ApplicationCredentialSecret: config.Secret(narrow.Secret),
			}
		})
		wantWords(t, plan.Warnings, "--cluster-cloud-config", "load-balancer_member")
		s.cloud.DeleteApplicationCredential(narrow.ID)

		s.cloud.SetRoles(admin.ID, "member", "load-balancer_member")
		s.logIn(&config.Config{Global: s.options.Login})
		s.join()
		if all := s.cloud.ApplicationCredentials(); len(all) != 1 || len(all[0].Roles) != 2 {
			t.Errorf("want one credential without the role admin, got %d", len(all))
		}
	})
}
