package config

import (
	"os/user"
	"path/filepath"
	"strings"
	"testing"
)

const someURL = "https://b.example.test:9876/prefix"

func TestEndpointOverridesAreReadForEveryService(t *testing.T) {
	var tests []fileTest
	for written, service := range map[string]string{
		"identity": "identity", "compute": "compute", "network": "network", "image": "image",
		"load_balancer": "load-balancer", "key_manager": "key-manager", "object_store": "object-store",
		"block_storage": "block-storage", "volume": "block-storage", "volumev3": "block-storage",
	} {
		key := service + "-endpoint-override"
		tests = append(tests, fileTest{key, conf + key + "=" + someURL, has(key, someURL)})
		for _, name := range []string{written + "_endpoint_override", written + "_endpoint"} {
			variable := "OS_" + strings.ToUpper(name)
			tests = append(tests,
				fileTest{name, cloud + "    " + name + ": " + someURL, has(key, someURL)},
				fileTest{variable, openrc + "export " + variable + "=" + someURL, has(key, someURL)},
			)
		}
	}
	testFiles(t, tests)
}

func TestAnEndpointOverrideIsFilledInAndChecked(t *testing.T) {
	const key = "block-storage-endpoint-override"
	override := func(url string) string { return cloud + "    volume_endpoint_override: " + url + "\n" }
	testFiles(t, []fileTest{
		{
			"the official name wins",
			override("https://a.test") + "    block_storage_endpoint_override: " + someURL,
			has(key, someURL),
		},
		{"region", override("https://{region_name}.a.test") + "    region_name: r", has(key, "https://r.a.test")},
		{
			"a region's own",
			cloud + "    regions: [{name: r, values: {volume_endpoint_override: '" + someURL + "'}}]",
			has(key, someURL),
		},
		{"project", override("https://a.test/v3/$(tenant_id)s"), has(key, "https://a.test/v3/%(project_id)s")},
		{"unknown placeholder", override("https://a.test/{colour}"), refused("f:9: volume_endpoint_override", "placeholder")},
		{"no scheme", override("a.test:8776"), refused("f:9: volume_endpoint_override", "https://")},
		{"password", override("https://me:hush@a.test"), refused("f:9: volume_endpoint_override", "user name")},
		{
			"from a command",
			openrc + "export OS_COMPUTE_ENDPOINT_OVERRIDE=$(x)",
			refused("f:4: OS_COMPUTE_ENDPOINT_OVERRIDE", "command"),
		},
	})
}

func TestNoKeyOfALoginOrAnEndpointIsDroppedInSilence(t *testing.T) {
	tests := []fileTest{
		{"auth_plugin", cloud + "    auth_plugin: v3oidcpassword", refused("f:9: auth_plugin", "not supported")},
		{
			"variables of other clients",
			openrc + "export OS_AUTH_PLUGIN=password OS_MANILA_ENDPOINT_TYPE=internalURL OS_AUTH_VERSION=3",
			has(),
		},
	}
	for _, name := range []string{
		"compute_interface", "volume_endpoint_type", "network_region_name", "load_balancer_service_type",
		"image_service_name", "has_network", "endpoint_override", "octavia_endpoint_override", "system_scope",
		"auth_token", "auth_methods", "passcode", "default_domain_name",
	} {
		variable := "OS_" + strings.ToUpper(name)
		tests = append(tests,
			fileTest{name, cloud + "    " + name + ": hush", has().warns("f:9: " + name + ": is ignored")},
			fileTest{variable, openrc + "export " + variable + "=hush", has().warns("f:4: " + variable + ": is ignored")},
		)
	}
	testFiles(t, tests)
}

func TestKeysThatOneSourceHidesFromAnotherAreNamed(t *testing.T) {
	const key, entry = "compute-endpoint-override", cloud + "    compute_endpoint_override: " + someURL + "\n"
	testSources(t, []sourceTest{
		{
			"use-clouds", "f", nil,
			texts{
				"f":           "[Global]\nuse-clouds=true",
				"clouds.yaml": entry + "    insecure: true\n    trust_id: t\n    regions: [r]",
			},
			has(key, someURL).warns("insecure: has no effect", "trust_id: has no effect", "regions: has no effect"),
		},
		{"cloud without use-clouds", "f", nil, texts{"f": conf + "cloud=a", "clouds.yaml": entry + "    region_name: r"},
			has(key, "").warns("compute_endpoint_override: is ignored unless", "region_name: is ignored unless")},
		{
			"variables beside OS_CLOUD", "",
			texts{"OS_CLOUD": "a", "OS_COMPUTE_ENDPOINT_OVERRIDE": "https://c.test", "OS_PASSWORD": "hush2"},
			texts{"clouds.yaml": entry},
			has(key, someURL).warns("OS_COMPUTE_ENDPOINT_OVERRIDE: is ignored", "OS_PASSWORD: is ignored"),
		},
		{
			"variables alone", "",
			texts{
				"OS_AUTH_URL": someURL, "OS_TOKEN": "hush", "OS_PROJECT_ID": "p",
				"OS_COMPUTE_ENDPOINT_OVERRIDE": someURL, "OS_NETWORK_INTERFACE": "admin",
			},
			nil,
			has(key, someURL).warns("OS_NETWORK_INTERFACE: is ignored", "OS_NETWORK_ENDPOINT_OVERRIDE"),
		},
	})
}

func TestPathsMayStartAtAHomeFolder(t *testing.T) {
	me, err := user.Current()
	if err != nil {
		t.Skipf("this user has no account: %v", err)
	}
	home := texts{"HOME": "home"}
	testSources(t, []sourceTest{
		{"clouds.yaml", "f", home, texts{"f": cloud + "    cacert: ~/ca.pem\n    cert: ~/c.pem\n    key: ~/k.pem"},
			has("ca-file", "home/ca.pem", "cert-file", "home/c.pem", "key-file", "home/k.pem")},
		{"verify", "f", home, texts{"f": cloud + "    verify: ~/ca.pem"}, has("ca-file", "home/ca.pem")},
		{"quoted in openrc", "f", home, texts{"f": openrc + `export OS_CACERT="~/ca.pem"`}, has("ca-file", "home/ca.pem")},
		{
			"cloud.conf", "~/f",
			home,
			texts{
				"home/f": "[Global]\nuse-clouds=true\nclouds-file=~/c\n[Metadata]\nca-file=~/m.pem\nconfig-drive=~/d",
				"home/c": cloud,
			},
			has("username", "k8s", "[Metadata] ca-file", "home/m.pem", "[Metadata] config-drive", "home/d"),
		},
		{
			"files in variables", "",
			texts{"HOME": "home", "OS_CLOUD": "a", "OS_CLIENT_CONFIG_FILE": "~/c", "OS_CLIENT_SECURE_FILE": "~/s"},
			texts{"home/c": cloudWithoutSecret, "home/s": "clouds: {a: {auth: {password: hush}}}"},
			has("password", "hush"),
		},
		{
			"a user by name", "f",
			home,
			texts{"f": cloud + "    cacert: ~" + me.Username + "/ca.pem"},
			has("ca-file", filepath.Join(me.HomeDir, "ca.pem")),
		},
		{
			"no such user", "f",
			home,
			texts{"f": cloud + "    cacert: ~no-such-user/ca.pem"},
			has("ca-file", "~no-such-user/ca.pem"),
		},
		{
			"a password is no path", "f",
			home,
			texts{"f": cloudWithoutSecret + "      password: ~/hush"},
			has("password", "~/hush"),
		},
	})
}
