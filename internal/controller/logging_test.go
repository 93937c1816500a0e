package controller_test

import (
	"context"
	"net/http"
	"regexp"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"cleat/internal/localkube"
	"cleat/internal/localkube/kubetest"
	"cleat/internal/sim"
)

// jwtStart begins every service account token. In a hex dump it may straddle two lines, so dumps are looked for too.
var (
	jwtStart = "eyJhbGciOi"
	hexDump  = regexp.MustCompile(`0{8}  ([[:xdigit:]]{2} ){8}`)
)

func (s site) testNoTokenIsLogged(t *testing.T) {
	review := rbacv1.PolicyRule{
		APIGroups: []string{"authentication.k8s.io", "authorization.k8s.io"},
		Resources: []string{"tokenreviews", "subjectaccessreviews"}, Verbs: []string{"create"},
	}
	s.account = kubetest.AddUser(t, s.Cluster, "reviewer", append(localkube.ChartRules(), review))

	for _, format := range []string{"text", "json"} {
		t.Run(format, func(t *testing.T) {
			cloud, conf := serve(t, sim.Options{})
			cloud.AddServer(sim.ServerSpec{Name: "web"})
			s.register(t, "web", nil)
			p := s.start(t, conf, nil, "--v=10", "--logging-format="+format,
				"--use-service-account-credentials=true",
				"--authentication-kubeconfig="+s.account.Kubeconfig, "--authentication-skip-lookup=true",
				"--authorization-always-allow-paths=/metrics")
			s.awaitNode(t, "web", "is initialised", initialized)
			scrape(t, p.url+"/metrics", jwtStart+"-of-a-scraper")

			wantVerboseLogWithoutSecrets(t, p.Log(), cloud.Seed().Password)
		})
	}
}

func wantVerboseLogWithoutSecrets(t *testing.T, log, password string) {
	t.Helper()
	if !strings.Contains(log, "/tokenreviews") || !strings.Contains(log, "node-controller/token") {
		t.Error("the log does not show the calls that carry tokens")
	}
	if !strings.Contains(log, "Called the cloud") {
		t.Error("the log lacks cleat's own verbose lines")
	}
	if strings.Contains(log, jwtStart) || hexDump.MatchString(log) || strings.Contains(log, password) {
		t.Fatal("the log holds a token")
	}
}

// scrape sends one request with a bearer token, whatever the answer.
func scrape(t *testing.T, url, token string) {
	t.Helper()
	client := selfSignedClient()
	kubetest.Eventually(t, url, func(ctx context.Context) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return err
		}
		request.Header.Set("Authorization", "Bearer "+token)
		answer, err := client.Do(request)
		if err != nil {
			return err
		}
		return answer.Body.Close()
	})
}
