package config

import (
	"strings"
	"testing"
)

const (
	cloudWithoutSecret = `clouds:
  a:
    auth:
      auth_url: https://a.example.test/v3
      username: k8s
      project_id: p
      user_domain_name: Default
`
	// cloud has eight lines.
	cloud = cloudWithoutSecret + "      password: hush\n"
)

func TestCloudsYAMLIsReadAsOpenstacksdkReadsIt(t *testing.T) {
	password := func(text string) string { return cloudWithoutSecret + "      password: " + text + "\n" }
	tests := []fileTest{
		{
			"anchors",
			"x: &x {auth_url: 'https://x.example.test', user_id: u, password: no}\n" +
				"y: &y {project_id: p, user_id: v}\n" +
				"clouds:\n  a:\n    auth:\n      password: hush\n      <<: [*x, *y]\n",
			has("user-id", "u", "tenant-id", "p", "password", "hush"),
		},
		{"anchor that holds itself", "clouds:\n  a: &a\n    <<: *a\n", refused("f:3", "alias")},
		{
			"JSON",
			`{"clouds": {"a": {"auth": {"auth_url": "https://a.example.test", "token": "hush", "project_id": "p"}}}}`,
			has("token", "hush"),
		},
		{"document marks", "---\n" + cloud + "...\n", has("username", "k8s")},
		{"indented throughout", "  " + strings.ReplaceAll(cloud, "\n", "\n  "), has("username", "k8s")},
		{"endpoint type", cloud + "    endpoint_type: adminURL\n    interface: public\n", has("os-endpoint-type", "admin")},
		{
			"first region",
			cloud + "    regions:\n    - name: r1\n      values: {auth: {project_id: q}}\n    - r2\n",
			has("region", "r1", "tenant-id", "q"),
		},
		{
			"named region",
			cloud + "    region_name: r2\n    regions:\n" +
				"    - {name: r1, values: {cacert: x}}\n    - {name: r2, values: {interface: internal}}\n",
			has("region", "r2", "os-endpoint-type", "internal", "ca-file", ""),
		},
		{"regions not a list", cloud + "    regions: r1\n", refused("f:9: regions", "list")},
		{"verify as a path", cloud + "    verify: ca.pem\n", has("ca-file", "ca.pem", "tls-insecure", "false")},
		{"insecure", cloud + "    insecure: yes\n", has("tls-insecure", "true")},
		{"default domain", strings.Replace(cloud, "user_domain_name", "default_domain", 1), has("user-domain-id", "Default")},
		{
			"leftover password",
			cloud + "      application_credential_id: i\n      application_credential_secret: hush\n" +
				"    auth_type: v3applicationcredential\n",
			has("password", "", "application-credential-id", "i"),
		},
		{"unsupported method", cloud + "    auth_type: v3oidcpassword\n", refused("f:9: auth_type", "v3oidcpassword")},
		{
			"misspelt key",
			cloud + "    regoin_name: r\n    volume_api_version: 3\n",
			has().warns("f:9: regoin_name", "region_name"),
		},
		{"options of other tools", cloud + "    volume_api_version: 3\n    networks: [{name: x}]\n", has()},
		{"unknown profile", cloud + "    profile: acme\n", has().warns("f:9: profile", "acme")},
		{
			"region placeholder",
			strings.Replace(cloud, "//a.", "//{region_name}.", 1),
			refused("f:4: auth_url", "region_name"),
		},
		{"no clouds", "clouds:\n", refused("names no cloud")},
		{"Markdown fence", "```yaml\n" + cloud + "```\n", refused("f:1", "fence")},
		{"tab", cloud + "\tregion_name: r\n", refused("f:9: region_name", "tab")},
		{"indentation", cloud + "     region_name: r\n", refused("f:9: region_name")},
		{"comment sign", password("hush #hush"), has("password", "hush").warns("f:8: password")},
		{"typographic quotes", password("“hush”"), has("password", "“hush”").warns("f:8: password")},
		{
			"comma in a flow mapping",
			"clouds: {a: {auth: {auth_url: 'https://a.example.test', project_id: p, token: a,hush}}}",
			has().warns("f:1"),
		},
	}
	for _, text := range []string{"007", "1e3", "0x1F", "1_000", "1.10", "12:30", "no", "2024-01-01"} {
		tests = append(tests, fileTest{"password " + text, password(text), has("password", text)})
	}
	needQuotes := []string{"*hush", "!hush", "@hush", "%hush", "{hush}", "[hush", `"hush`, "hush: hush", `"hush\q"`}
	for _, text := range needQuotes {
		tests = append(tests, fileTest{"password " + text, password(text), refused("f:8: password", "quotes")})
	}
	testFiles(t, tests)
}

func TestCloudsYAMLIsFoundAndMergedWithOtherSources(t *testing.T) {
	const use = "[Global]\nuse-clouds=true\nclouds-file=clouds.yaml\n"
	tests := []struct {
		name       string
		source     Source
		env, files texts
		want       want
	}{
		{
			"cloud.conf wins", Source{Path: "etc/f"}, nil,
			texts{"etc/f": use + "username=b\nregion=\n", "etc/clouds.yaml": cloud + "    region_name: r\n"},
			has("username", "b", "password", "hush", "region", "r"),
		},
		{
			"a named entry supplies the login", Source{Path: "f"}, nil,
			texts{"f": use + "cloud=a\nusername=b\ntenant-name=c", "clouds.yaml": cloud},
			has("username", "k8s", "tenant-name", "").warns("f:5: username"),
		},
		{
			"named entry without use-clouds", Source{Path: "f"}, nil,
			texts{"f": conf + "cloud=a", "clouds.yaml": cloud + "    region_name: r\n"},
			has("tenant-id", "p", "region", "", "auth-url", "https://keystone.example.test/v3"),
		},
		{
			"verify and regions do not pass through cloud.conf", Source{Path: "f"}, nil,
			texts{"f": use, "clouds.yaml": cloud + "    verify: false\n    regions: [r]\n"},
			has("tls-insecure", "false", "region", "").warns("verify"),
		},
		{"missing clouds-file", Source{Path: "f"}, nil, texts{"f": use}, refused("f:3: clouds-file")},
		{
			"--os-cloud with cloud.conf", Source{Path: "f", Cloud: "b"}, nil,
			texts{"f": use, "clouds.yaml": cloud},
			refused(`no cloud "b"`, "the choices are a;"),
		},
		{"OS_CLOUD", Source{}, texts{"OS_CLOUD": "a", "HOME": "home", "OS_REGION_NAME": "r", "OS_PASSWORD": "stale"},
			texts{"home/.config/openstack/clouds.yml": cloud}, has("password", "hush", "region", "r")},
		{"password from the environment", Source{Cloud: "a"}, texts{"OS_CLIENT_CONFIG_FILE": "x", "OS_PASSWORD": "hush"},
			texts{"x": cloudWithoutSecret}, has("password", "hush")},
		{"secure file by name", Source{Path: "f"}, texts{"OS_CLIENT_SECURE_FILE": "x"},
			texts{"f": cloud, "x": "clouds: {a: {auth: {password: hush2}}}"}, has("password", "hush2", "username", "k8s")},
		{"secure file of another folder", Source{Path: "etc/f"}, nil,
			texts{"etc/f": cloud, "secure.yaml": "clouds: {a: {auth: {password: other}}}"}, has("password", "hush")},
		{
			"openrc that names a cloud", Source{Path: "f"}, nil,
			texts{"f": "export OS_CLOUD=a", "clouds.yaml": cloud},
			has("username", "k8s"),
		},
		{
			"variables", Source{},
			texts{"OS_AUTH_URL": "https://a.example.test", "OS_USERNAME": "u", "OS_PASSWORD": "hush", "OS_PROJECT_NAME": "p"},
			nil,
			has("user-domain-id", "default", "tenant-domain-id", "default").warns("assumed"),
		},
		{"incomplete variables", Source{}, texts{"OS_AUTH_URL": "https://a.example.test"}, nil, refused("OS_PASSWORD")},
		{"nothing", Source{}, nil, nil, refused("--cloud-config", "OS_CLOUD")},
		{
			"variables do not reach cloud.conf", Source{Path: "f"},
			texts{"OS_PASSWORD": "hush"},
			texts{"f": confWithoutSecret},
			refused("password"),
		},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			writeFiles(t, test.files)
			test.source.Getenv = func(name string) string { return test.env[name] }
			got, err := Load(test.source)
			test.want.check(t, got, err)
		})
	}
}
