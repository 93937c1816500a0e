package cli

import (
	"strings"
	"testing"
	"testing/synctest"

	"cleat/internal/sim"
)

func TestErrorsNameSettingsAsTheUsersFileDoes(t *testing.T) {
	authURL := sim.AuthURL(sim.BaseURL)
	openrc := "export OS_AUTH_URL=" + authURL + "\nexport OS_USERNAME=demo\nexport OS_PASSWORD=demo-secret\n" +
		"export OS_PROJECT_NAME=demo\nexport OS_USER_DOMAIN_NAME=Default\nexport OS_PROJECT_DOMAIN_NAME=Default\n" +
		"export OS_REGION_NAME=RegionOne\n"
	files := map[string]string{
		"openrc.sh":   openrc,
		"password.sh": strings.Replace(openrc, "demo-secret", "wrong", 1),
		"region.sh":   strings.Replace(openrc, "RegionOne", "Elsewhere", 1),
		"clouds.yaml": "clouds: {demo: {region_name: Elsewhere, auth: {auth_url: '" + authURL + "', username: demo, " +
			"password: demo-secret, project_name: demo, user_domain_name: Default, project_domain_name: Default}}}\n",
		"cloud.conf": "[Global]\nauth-url=" + authURL + "\napplication-credential-id=1\napplication-credential-secret=2\n",
	}

	synctest.Test(t, func(t *testing.T) {
		sh := newTerminal(t)
		sh.connect(sim.New(sim.Options{}))
		for name, text := range files {
			writeFile(t, name, text)
		}
		sh.expect(exitOK, createDev+"--state store")

		const update = "update cluster dev.k8s.local --state store --cloud-config "
		sh.expect(exitFailed, update+"password.sh", "check OS_USERNAME, OS_PASSWORD, OS_PROJECT_NAME and their domains")
		sh.expect(exitFailed, update+"region.sh", `correct OS_REGION_NAME to "RegionOne"`)
		sh.expect(exitFailed, update+"clouds.yaml", `correct region_name to "RegionOne"`)
		sh.expect(exitFailed, update+"cloud.conf", "check [Global] application-credential-id")
		sh.expect(exitFailed, update+"openrc.sh --cluster-cloud-config cloud.conf",
			"check [Global] application-credential-id")

		out := sh.expect(exitFailed, update+"region.sh -o json", `"setting": "OS_REGION_NAME"`)
		if strings.Contains(out, "[Global]") {
			t.Errorf("the JSON names a key of cloud.conf: %s", out)
		}
	})
}
