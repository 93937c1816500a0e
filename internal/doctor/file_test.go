package doctor

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"cleat/internal/checkup"
	"cleat/internal/localkube"
	"cleat/internal/sim"
)

func TestFaultsOfTheFile(t *testing.T) {
	inBubble(t, "", sim.Options{}, func(r *rig) {
		r.run(r.conf+"[Route\nflavor-id=\"open\n").
			finds("file.syntax failed … cloud.conf:12 |", "file.syntax failed … not closed … cloud.conf:13: flavor-id").
			says("login.user", checkup.Skipped, "needs file.syntax")
		r.run(r.conf+"enable-ingress-hostname=maybe\nuse-octavia=true\n[BlockStorage]\nnode-volume-attach-limit=many").finds(
			"file.settings failed … neither true nor false", "file.settings failed … cloud.conf:15:",
			"file.settings warning … no longer has any effect").
			says("login.project", checkup.OK, "demo")
		r.run(r.with("password", "pasword=demo-secret")).finds(
			"file.settings warning … did you mean password?", "file.credential failed … no credential")
		r.run(r.with("auth-url", "auth-url=keystone", "os-endpoint-type=outer")).finds(
			"file.credential failed … cloud.conf:2: auth-url", "file.credential failed … cloud.conf:3:")
		r.run(r.with("region", "application-credential-secret=unused-secret-1")).
			finds("file.settings warning … application credential is not used").hides("unused-secret-1")
		r.run("clouds:\n\tdemo: {}\n").finds("file.syntax failed … indented with a tab … cloud.conf:2 … YAML needs spaces")
		r.run("").finds("file.syntax failed … is empty … --cloud-config")
		r.runFile("absent.conf").finds("file.syntax failed … no such file … --cloud-config")
	})
}

func TestFixesNameKeysAsTheFileDoes(t *testing.T) {
	const (
		url    = "https://openstack.invalid/identity/v3"
		clouds = "clouds:\n  a:\n    region_name: RegionOne\n    auth:\n      auth_url: " + url +
			"\n      username: demo\n      password: demo-secret\n" +
			"      user_domain_name: Default\n      project_domain_name: Default\n      project_name: demo\n"
		openrc = "export OS_AUTH_URL=" + url +
			"\nexport OS_USERNAME=demo\nexport OS_PASSWORD=demo-secret\nexport OS_USER_DOMAIN_NAME=Default\n" +
			"export OS_PROJECT_DOMAIN_NAME=Default\nexport OS_PROJECT_NAME=demo\nexport OS_REGION_NAME=RegionOne\n"
	)
	inBubble(t, "", sim.Options{}, func(r *rig) {
		run := func(name, content, from, to string) outcome {
			return r.runFile(writeFile(r.t, filepath.Join(r.t.TempDir(), name), strings.Replace(content, from, to, 1)))
		}
		run("clouds.yaml", clouds, "RegionOne", "region").finds(`correct region_name to "RegionOne"`)
		run("clouds.yaml", clouds, "project_domain_name: Default", "project_domain_name: x").finds(
			`set project_domain_id to "default", or project_id to`)
		run("clouds.yaml", clouds, "project_name: demo", "").finds(
			"file.settings warning", "| project_id is not set | set project_id, or project_name and")
		run("openrc", openrc, "RegionOne", "region").finds(`correct OS_REGION_NAME to "RegionOne"`)
		run("openrc", openrc, "demo-secret", "wrong-1").finds("correct OS_PASSWORD;")
		run("openrc", openrc, "export OS_REGION_NAME=RegionOne", "export OS_CACERT=/absent").finds("OS_CACERT: read /absent")
		run("cloud.conf", r.with("region", "region=region"), "auth-url", "auth_url").finds("correct [Global] region to")
	})
}

func TestAFileThatOthersMayReadIsReported(t *testing.T) {
	inBubble(t, "", sim.Options{}, func(r *rig) {
		open := writeFile(r.t, filepath.Join(r.t.TempDir(), "it's.conf"), r.conf)
		ok(r.t, os.Chmod(open, 0o644))
		r.runFile(open).finds(`file.permissions warning … mode 0644 … it'\''s.conf'`)
		mounted := filepath.Join(r.t.TempDir(), "cloud.conf")
		ok(r.t, localkube.MountSecret(mounted, r.conf))
		ok(r.t, os.Chmod(mounted, 0o644))
		r.runFile(mounted).finds()
	})
}

func TestMisplacedSecretsAreNotPrinted(t *testing.T) {
	const secret = "stray/secret 1"
	inBubble(t, "", sim.Options{}, func(r *rig) {
		for _, conf := range []string{
			r.with("region", "region=RegionOne password="+secret),
			r.with("username", "username=demo password="+secret),
			r.conf + "[Route]\nrouter-id=x token = " + secret,
			r.with("auth-url", "auth-url=https://demo:stray%2Fsecret%201@openstack.invalid/identity"),
			r.with("auth-url", "auth-url=https://demo:stray/secret@openstack.invalid/identity"),
			r.with("password", `password="`+secret),
			r.with("password", "password "+secret),
			r.with("password", "password=", "straysecret"),
			r.with("password", "application-credential-id="+secret, "application-credential-secret="+absentID),
		} {
			o := r.run(conf)
			o.hides("stray")
			if o.Status != checkup.Failed {
				r.t.Errorf("the status is %s for:\n%s", o.Status, conf)
			}
		}
	})
}

func TestTextFromTheCloudCannotControlTheTerminal(t *testing.T) {
	inBubble(t, "", sim.Options{}, func(r *rig) {
		r.AddNetwork(sim.NetworkSpec{Name: "a\x1b[2Jb\nc"})
		o := r.run(r.conf + "network-id=" + absentID).finds(`a\x1b[2Jb\nc`)
		if strings.Contains(o.printed, "\x1b") {
			r.t.Errorf("an escape is in:\n%s", o.printed)
		}
	})
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	inBubble(t, "", sim.Options{}, func(r *rig) {
		r.AddUser(sim.User{Name: "rené", Password: "pässwörd-1", ProjectIDs: []string{r.seed.ProjectID}})
		r.conf = strings.NewReplacer("username=demo", "username=rené", "demo-secret", "pässwörd-1").Replace(r.conf)
		replaced := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(r.conf) }
		windows, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(replaced("\n", "\r\n"))
		ok(r.t, err)
		for _, same := range []string{
			r.conf, windows, "\ufeff" + r.conf, replaced("\n", "\r\n"), replaced("=", "\t= ", "\n", " \t\n  "),
			replaced("[Global]", "[GLOBAL]", "auth-url", "Auth_URL", "region=", "Region="),
		} {
			r.run(same).finds().says("login.user", checkup.OK, "rené")
		}
		r.run(replaced("RegionOne", "“RegionOne”")).finds("file.settings warning … typographic quotes … cloud.conf:7: region")
		r.run(replaced("pässwörd-1", "“pässwörd-1”")).
			finds("file.settings warning … typographic quotes", "login.user failed … typographic quotes").hides("pässwörd-1")
		r.run(replaced(r.seed.SubnetID, "“"+r.seed.SubnetID+"”")).finds(
			"file.settings warning … typographic quotes", "references.subnets failed … subnet-id to "+r.seed.SubnetID)
		r.run(replaced(r.seed.SubnetID, strings.ToUpper(r.seed.SubnetID))).finds(
			"references.subnets failed … subnet-id to " + r.seed.SubnetID)
		r.run(replaced("é", "\xe9")).finds(
			"file.syntax failed … is not UTF-8 … cloud.conf:3: username … save the file as UTF-8")
		r.run(replaced("é", "e\u0301")).finds("login.user failed … outside ASCII")
	})
}

func TestThisServersIdentityIsCheckedOnlyIfAsked(t *testing.T) {
	r := newRig(t, sim.Options{})
	id := r.AddServer(sim.ServerSpec{Name: "node"}).ID
	document := func(id string) string { return fmt.Sprintf(`{"uuid": %q, "admin_pass": "root-pass-1"}`, id) }
	var asked atomic.Int64
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		asked.Add(1)
		fmt.Fprint(w, document(id))
	}))
	defer service.Close()
	drive := func(id string) string {
		dir := t.TempDir()
		writeFile(t, dir+"/openstack/latest/meta_data.json", document(id))
		return dir
	}
	metadata := "[Metadata]\nservice-url=" + service.URL + "\nconfig-drive="

	r.run(r.conf + metadata + drive(id)).finds()
	if asked.Load() > 0 {
		t.Error("the metadata service was asked without --node")
	}
	r.options.Node = true
	r.run(r.conf+metadata+drive(id)).finds().says("server.identity", checkup.OK, id+" (node)").hides("root-pass-1")
	r.run(r.conf + metadata + "/absent").finds(
		"server.config-drive warning : /absent: no such file … config-drive = /absent | check [Metadata] config-drive; or")
	r.run(r.conf + metadata + drive(absentID)).finds("server.identity failed … the config drive says")
	r.run(metadata+drive(id)).finds("file.credential failed").
		says("server.identity", checkup.OK, "Nova could not be asked")
	asked.Store(0)
	r.run(r.conf + metadata + drive(absentID) + "\nsearch-order=configDrive").finds(
		"server.identity failed … is not in project")
	r.run(r.conf+metadata+"/absent\nsearch-order=configDrive").finds(
		"server.config-drive warning", "server.identity failed … no source")
	if asked.Load() > 0 {
		t.Error("the metadata service was asked although search-order leaves it out")
	}
}
