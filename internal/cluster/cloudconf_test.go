package cluster

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"cleat/internal/cluster/addons"
	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/config"
	"cleat/internal/openstack"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

// runOn returns a Run that has a login and no cluster.
func runOn(t *testing.T, cloud *sim.Cloud) *Run {
	t.Helper()
	settings := loadConf(t, cloud.CloudConf(simtest.Serve(t, cloud)))
	client, err := openstack.Connect(t.Context(), settings, openstack.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return &Run{Options: Options{Login: settings.Global, Cloud: client}}
}

// loadConf reads a cloud.conf as the cluster's controller would.
func loadConf(t *testing.T, text string) *config.Config {
	t.Helper()
	settings, err := config.Load(config.Source{Path: simtest.ConfigFile(t, text)})
	if err != nil {
		t.Fatalf("%v, in:\n%s", err, text)
	}
	return settings
}

func givenCredential() *config.Global {
	return &config.Global{ApplicationCredentialID: "id", ApplicationCredentialSecret: "word"}
}

// withLogin returns a cloud.conf after cleat has put a login into it.
func withLogin(t *testing.T, r *Run, text string, login *config.Global) string {
	t.Helper()
	conf, err := config.ParseConfFile(addons.ConfigKey, []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	if err := r.editConf(conf, secretPlan{}, login); err != nil {
		t.Fatal(err)
	}
	return conf.String()
}

// newClusterConf returns the cloud.conf that a new cluster gets.
func newClusterConf(t *testing.T, r *Run, layout state.Layout, login *config.Global) string {
	t.Helper()
	secret, err := r.newSecret(t.Context(), layout)
	if err != nil {
		t.Fatal(err)
	}
	return withLogin(t, r, string(secret.Data[addons.ConfigKey]), login)
}

func TestANewCredentialLeavesNothingOfTheOldOne(t *testing.T) {
	byName := &config.Global{ApplicationCredentialName: "name", UserID: "user", ApplicationCredentialSecret: `a"b\#`}
	for name, old := range map[string]string{
		"password":         "username=stale\npassword=stale\ndomain-name=stale\ntenant-name=stale\n",
		"token":            "token=stale\ntenant-id=stale\n",
		"trust":            "trust-id=stale\ntrustee-id=stale\ntrustee-password=stale\nuser-id=stale\n",
		"aliases":          "project-name=stale\nproject_domain_id=stale\nuser_domain_name=stale\n",
		"other spellings":  "Application_Credential_ID=stale\n\tAPPLICATION-CREDENTIAL-SECRET\u00a0= stale\n",
		"by name":          "application-credential-name=stale\napplication-credential-secret=stale\nusername=stale\n",
		"quotes":           "password = \"stale \\\" [x]\" # stale\n",
		"continued line":   "password=stale\\\n[stale]\n",
		"repeated key":     "application-credential-secret=stale\napplication-credential-secret=stale2\n",
		"repeated section": "password=stale\n[Route]\n[ global ]\npassword=stale\napplication-credential-id=stale\n",
		"CRLF":             "username=stale\r\npassword=stale\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			checkLoginIsReplaced(t, old, givenCredential())
			checkLoginIsReplaced(t, old, byName)
		})
	}
}

// checkLoginIsReplaced puts a login into a cloud.conf whose [Global] has the old lines.
func checkLoginIsReplaced(t *testing.T, old string, login *config.Global) {
	t.Helper()
	const (
		authURL = "https://keystone.example.test"
		start   = "# The operator's note\n[Global]\nauth-url=" + authURL + "\n"
		others  = "[Global \"west\"]\npassword=theirs\n[LoadBalancer]\nsubnet-id = a ; why\n"
	)
	text := withLogin(t, &Run{}, start+old+others, login)

	want := *login
	want.AuthURL, want.EndpointType = authURL, "public"
	if got := loadConf(t, text); got.Global != want || got.Warnings != nil {
		t.Errorf("the login is %+v, with the warnings %q", got.Global, got.Warnings)
	}
	if strings.Contains(text, "stale") || !strings.HasPrefix(text, start) || !strings.HasSuffix(text, others) {
		t.Errorf("want no stale line, and the other lines untouched, in:\n%s", text)
	}
	if again := withLogin(t, &Run{}, text, login); again != text {
		t.Errorf("a second edit gave:\n%s", again)
	}
}

func TestOnlyALoginThatCleatIssuedIsRenewed(t *testing.T) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{issuedAnnotation: "issued"}}}
	for lines, want := range map[string]bool{
		"Application_Credential_ID = issued":                             true,
		"#application-credential-id=issued\napplication-credential-id=x": false,
		"application-credential-id=issued\npassword=theirs":              false,
		"[Global \"west\"]\napplication-credential-id=issued":            false,
	} {
		secret.Data = map[string][]byte{addons.ConfigKey: []byte("[Global]\n" + lines)}
		conf, err := parseCloudConf(secret)
		if err != nil {
			t.Fatal(err)
		}
		if got := usesIssuedCredential(secret, conf.Settings().Global); got != want {
			t.Errorf("got %t for %q", got, lines)
		}
	}
}

func TestASecretThatCannotBeEditedStopsOnlyAnUpdateThatMustChangeIt(t *testing.T) {
	const cloudsYAML, broken = "clouds:\n  a: {}\n", "[Global]\npassword = \"stale\n"
	for name, test := range map[string]struct {
		text      string
		given     *config.Global
		noCinder  bool
		wantError string
	}{
		"a clouds.yaml":                  {text: cloudsYAML},
		"a clouds.yaml and a credential": {text: cloudsYAML, given: givenCredential(), wantError: "not a cloud.conf"},
		// The volume driver is not installed, so ignore-volume-az is due to be set.
		"a syntax error":                 {text: broken, wantError: "cloud-config: cloud.conf:2: password"},
		"a syntax error, and no volumes": {text: broken, noCinder: true},
	} {
		secret := &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: addons.Namespace, Name: addons.SecretName, ResourceVersion: "1"},
			Data:       map[string][]byte{addons.ConfigKey: []byte(test.text)},
		}
		r := &Run{Options: Options{Credential: test.given}, kube: &kube.Client{Interface: fake.NewClientset(secret)}}

		plan, err := r.planSecret(t.Context(), &state.Record{Layout: state.Layout{Cinder: !test.noCinder}})
		if plan.write || (err != nil) != (test.wantError != "") || (err != nil) != kube.IsPermanent(err) {
			t.Errorf("%s: got %+v and error %v", name, plan, err)
		}
		if err != nil && !strings.Contains(err.Error(), test.wantError) {
			t.Errorf("%s: the error lacks %q: %v", name, test.wantError, err)
		}
	}
}

func TestServicesGetAProviderThatTheCloudHas(t *testing.T) {
	const ovn, amphora, f5 = `{"name": "ovn"}`, `{"name": "amphora"}`, `{"name": "f5"}`
	cloud := sim.New(sim.Options{})
	r := runOn(t, cloud)
	for name, test := range map[string]struct {
		offered       []string
		inSpec, want  string
		managesGroups bool
	}{
		"amphora":           {offered: []string{ovn, amphora}, want: "amphora"},
		"only ovn":          {offered: []string{ovn}, want: "ovn", managesGroups: true},
		"only another":      {offered: []string{f5}, want: "f5"},
		"several others":    {offered: []string{f5, ovn}, want: "", managesGroups: true},
		"the spec's choice": {offered: []string{ovn, amphora}, inSpec: "ovn", want: "ovn", managesGroups: true},
	} {
		answer := sim.Fault{Status: 200, Body: `{"providers": [` + strings.Join(test.offered, ", ") + `]}`}
		cloud.SetHook(simtest.Always(simtest.Match(sim.Octavia, "", "/providers"), answer))
		layout := state.Layout{Exposure: spec.None, Octavia: true, API: spec.API{Provider: test.inSpec}}

		got := loadConf(t, newClusterConf(t, r, layout, givenCredential())).LoadBalancer
		if got.Provider != test.want || got.ManageSecurityGroups != test.managesGroups {
			t.Errorf("%s: the provider is %q, and manage-security-groups %t",
				name, got.Provider, got.ManageSecurityGroups)
		}
	}
}

func TestAnotherUsersCredentialIsGoneOnlyIfKeystoneSaysSo(t *testing.T) {
	cloud := sim.New(sim.Options{})
	r := runOn(t, cloud)
	builder := cloud.AddUser(sim.User{Name: "builder", ProjectIDs: []string{cloud.Seed().ProjectID}})
	issued := cloud.AddApplicationCredential(sim.ApplicationCredential{UserID: builder.ID})
	resources := map[string]state.Resource{"application-credential/" + builder.ID: {ID: issued.ID}}
	record := &state.Record{Resources: resources}
	login := config.Global{ApplicationCredentialID: issued.ID, ApplicationCredentialSecret: config.Secret(issued.Secret)}
	check := func(when string, want bool) {
		if got := r.isCredentialGone(t.Context(), record, login); got != want {
			t.Errorf("%s: got %t", when, got)
		}
	}

	check("while it works", false)
	cloud.DeleteApplicationCredential(issued.ID)
	check("once it is deleted", true)
	cloud.SetHook(simtest.Always(sim.Request.IsLogin, sim.Fault{Status: 500}))
	check("while Keystone is down", false)
}

func TestTheClusterGetsTheOperatorsEndpointOverrides(t *testing.T) {
	overrides := config.EndpointOverrides{
		LoadBalancer: "https://lb.example.test",
		BlockStorage: "https://disks.example.test/v3/%(project_id)s",
	}
	r := &Run{Options: Options{Login: config.Global{AuthURL: "https://keystone.example.test", Overrides: overrides}}}

	got := loadConf(t, newClusterConf(t, r, state.Layout{}, givenCredential())).Global.Overrides
	if got != overrides {
		t.Errorf("the cluster has %+v, want %+v", got, overrides)
	}
}

func TestThePlanNamesEachOverrideAndTunnelsStayOnTheWorkstation(t *testing.T) {
	const (
		remote = "https://keystone.example.test"
		mine   = "https://mine.example.test"
		theirs = "https://theirs.example.test"
		local  = "https://127.0.0.1:9876"
	)
	for name, test := range map[string]struct{ keystone, operators, given, want, warning string }{
		"the operator's": {
			keystone: remote, operators: mine,
			want: mine, warning: "gets load-balancer-endpoint-override = " + mine + " from your login",
		},
		"the given file's": {
			keystone: remote, operators: mine, given: theirs,
			want: theirs, warning: theirs + " from --cluster-cloud-config",
		},
		"a tunnel": {keystone: remote, operators: "https://localhost:9876", warning: "does not get"},
		"a tunnel over IPv6": {
			keystone: remote, operators: "https://[::1]:9876/%(project_id)s",
			warning: "does not get",
		},
		"a given tunnel": {keystone: remote, operators: mine, given: local, want: mine, warning: "does not get"},
		"a cloud on loopback": {
			keystone: "https://127.0.0.1:5000", operators: local,
			want: local, warning: "from your login",
		},
	} {
		given := givenCredential()
		given.Overrides.LoadBalancer = test.given
		r := &Run{Options: Options{Login: config.Global{AuthURL: test.keystone}, Credential: given}}
		r.Login.Overrides.LoadBalancer = test.operators

		plan := &infra.Plan{}
		r.checkOverrides(plan, true)
		if !strings.Contains(strings.Join(plan.Warnings, "\n"), test.warning) {
			t.Errorf("%s: the plan says %q", name, plan.Warnings)
		}

		text := newClusterConf(t, r, state.Layout{}, given)
		got := loadConf(t, text).Global.Overrides.LoadBalancer
		again := withLogin(t, r, text, given)
		if got != test.want || again != text {
			t.Errorf("%s: the cluster has %q, want %q and no further change in:\n%s", name, got, test.want, text)
		}
	}
}
