package config

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestAFileThatIsNoConfigurationIsRefused(t *testing.T) {
	testFiles(t, []fileTest{
		{"empty", "", refused("f: is empty")},
		{"comments", "# soon\n\n", refused("f: is empty")},
		{"header only", "[Global]\n", refused("auth-url")},
		{"unwritten blocks", conf + "\x00\x00\x00", refused("f:7", "half-written")},
		{"half a UTF-16 character", "\xff\xfe[\x00G", refused("cut short")},
		{"prose", "hush hush\n", refused("f:1", "cloud.conf", "clouds.yaml", "openrc")},
		{"manifest", "apiVersion: v1\nkind: Secret\nstringData:\n  cloud.conf: |\n    [Global]\n", refused("manifest")},
		{"just 1 MiB", conf + strings.Repeat("#", MaxFileSize-len(conf)), has("username", "k8s")},
		{"over 1 MiB", conf + strings.Repeat("#", MaxFileSize), refused("1 MiB")},
	})
}

func TestFileCutBeforeItsSecretIsRefused(t *testing.T) {
	writeFiles(t, nil)
	for _, text := range []string{conf, cloud, openrc} {
		for n := range strings.Index(text, "hush") + 1 {
			if err := os.WriteFile("f", []byte(text[:n]), 0o600); err != nil {
				t.Fatal(err)
			}
			if _, err := Load(Source{Path: "f"}); err == nil {
				t.Errorf("%q was accepted", text[:n])
			}
		}
	}
}

func TestDevicesPipesAndFoldersAreRefusedWithoutHanging(t *testing.T) {
	writeFiles(t, nil)
	for _, name := range []string{"unopened", "stalled"} {
		if err := syscall.Mkfifo(name, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	writer, err := os.OpenFile("stalled", os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer writer.Close()
	for path, mention := range map[string]string{
		"/dev/zero": "1 MiB", "unopened": "empty", "stalled": "did not end", ".": "directory", "missing": "no such file",
	} {
		got, err := Load(Source{Path: path})
		refused(path, mention).check(t, got, err)
	}
}

func TestSeveralFilesAreMergedKeyByKey(t *testing.T) {
	writeFiles(t, map[string]string{
		"a": conf + "region=one\n[BlockStorage]\nrescan-on-resize=true\nnode-volume-attach-limit=1\n" +
			"[LoadBalancer]\nenabled=x\n",
		"b": "[Global]\npassword=hush2\n[BlockStorage]\nnode-volume-attach-limit=2\n" +
			strings.Replace(conf, "]", ` "x"]`, 1),
		"c": "[BlockStorage]\nignore-volume-az=true\n",
		"y": cloud,
	})
	got, err := LoadFiles([]string{"a", "b"}, "", nil)
	has("password", "hush2", "region", "one",
		"[BlockStorage] rescan-on-resize", "true", "[BlockStorage] node-volume-attach-limit", "2").check(t, got, err)
	if diff := cmp.Diff([]string{"a", "b"}, got.Files); diff != "" {
		t.Error(diff)
	}
	if origin := got.Origins["[Global] password"]; origin != (Origin{File: "b", Line: 2, Key: "password"}) {
		t.Errorf("the password's origin is %v", origin)
	}
	got, err = LoadFiles([]string{"a", "b"}, "x", nil)
	has("password", "hush", "region", "").check(t, got, err)
	got, err = LoadFiles([]string{"a", "b"}, "z", nil)
	refused(`no [Global "z"]`, `[Global "x"]`).check(t, got, err)
	got, err = LoadFiles([]string{"y", "c"}, "", nil)
	has("tenant-id", "p", "[BlockStorage] ignore-volume-az", "true").check(t, got, err)
	got, err = LoadFiles([]string{"a", "y"}, "", nil)
	refused("y: cannot be merged").check(t, got, err)
	got, err = LoadWithoutCredential([]string{"missing", "a", "c"})
	has("password", "", "[BlockStorage] ignore-volume-az", "true").warns("missing").check(t, got, err)
}

func TestChangedNamesExactlyTheSettingsThatDiffer(t *testing.T) {
	before, after := Defaults(), Defaults()
	if names := Changed(before, after); names != nil {
		t.Errorf("equal settings differ in %q", names)
	}
	before.Global.Password, after.Global.Password = "a", "b"
	before.Networking.PublicNetworkNames, after.Networking.PublicNetworkNames = []string{"a, b"}, []string{"a", "b"}
	before.Classes = map[string]LoadBalancerClass{"x": {SubnetID: "a"}}
	after.Classes = map[string]LoadBalancerClass{"x": {}}
	after.Warnings = []string{"not a setting"}
	want := []string{"[Global] password", `[LoadBalancerClass "x"] subnet-id`, "[Networking] public-network-name"}
	if diff := cmp.Diff(want, Changed(before, after)); diff != "" {
		t.Error(diff)
	}
}

func TestLoginMethodsHaveAFixedPrecedence(t *testing.T) {
	for global, method := range map[Global]Method{
		{TrustID: "a", Token: "b", Password: "c"}:     MethodTrust,
		{Token: "b", Password: "c"}:                   MethodToken,
		{Password: "c", ApplicationCredentialID: "d"}: MethodPassword,
		{ApplicationCredentialName: "d"}:              MethodApplicationCredential,
		{Username: "e"}:                               "",
	} {
		if got := global.Method(); got != method {
			t.Errorf("method of %+v = %q, want %q", global, got, method)
		}
	}
}

func TestNearestSuggestsOnlyCloseWords(t *testing.T) {
	known := []string{"region", "user-id", "username", "RegionOne", "key"}
	for word, near := range map[string]string{
		"regoin": "region", "USER_NAME": "username", "regionone": "RegionOne", "kye": "key", "colour": "", "": "", "x": "",
	} {
		if got := Nearest(word, known); got != near {
			t.Errorf("Nearest(%q) = %q, want %q", word, got, near)
		}
	}
}

func TestPrintedConfigHoldsNoSecret(t *testing.T) {
	writeFiles(t, map[string]string{"f": conf + "token=hush\ntrustee-password=hush\napplication-credential-secret=hush"})
	got, err := Load(Source{Path: "f"})
	if err != nil {
		t.Fatal(err)
	}
	checkMessage(t, fmt.Sprintf("%+v %#[1]v %v", got, got.Settings()), []string{mask})
}

func BenchmarkLoad(b *testing.B) {
	for b.Loop() {
		if _, err := Load(Source{Path: "testdata/cases/conf-kubespray/cloud.conf"}); err != nil {
			b.Fatal(err)
		}
	}
}
