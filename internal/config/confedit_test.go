package config

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func mustParseConf(t *testing.T, text string) *ConfFile {
	t.Helper()
	file, err := ParseConfFile("f", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func TestSetChangesOnlyTheLinesOfItsKey(t *testing.T) {
	const line = "region = \"new\"\n"
	for name, test := range map[string]struct{ before, after string }{
		"empty file":  {"", "[Global]\n" + line},
		"new section": {"[Route]\nregion=a", "[Route]\nregion=a\n\n[Global]\n" + line},
		"new key":     {"[Global]\na=b\n\n# routes\n[Route]\n", "[Global]\na=b\n" + line + "\n# routes\n[Route]\n"},
		"same value":  {"[Global]\n  Region=new ; why\n", "[Global]\n  Region=new ; why\n"},
		"comments": {
			"# Z\xfcrich\n[global] ; x\n#region=a\nREGION=b\n",
			"# Z\xfcrich\n[global] ; x\n#region=a\n" + line,
		},
		"repeated section": {"[Global]\nregion=a\n[Route]\n[Global]\nregion=b", "[Global]\n[Route]\n[Global]\n" + line},
		"named section":    {"[Global]\n[Global \"x\"]\nregion=a\n", "[Global]\n" + line + "[Global \"x\"]\nregion=a\n"},
		"continued value":  {"[Global]\nregion=a\\\nb\nc=d\n", "[Global]\n" + line + "c=d\n"},
		"key in a value":   {"[Global]\na=b\\\nregion=c\n", "[Global]\na=b\\\nregion=c\n" + line},
		"last backslash":   {"[Global]\na=b\\", "[Global]\na = \"b\\\\\"\n" + line},
		"CRLF":             {"[Global]\r\na=b\r\n", "[Global]\r\na=b\r\nregion = \"new\"\r\n"},
		"UTF-16":           {inUTF16(byteOrderMark+"[Global]\n", binary.LittleEndian), "[Global]\n" + line},
	} {
		file := mustParseConf(t, test.before)
		file.Set(sectionGlobal, "region", "new")
		if diff := cmp.Diff(test.after, file.String()); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestAnEditOfAnyFileChangesNoOtherSetting(t *testing.T) {
	const text = " a\"b\\n #;\t\n'"
	random, edited := rand.New(rand.NewPCG(5, 6)), 0
	for range 500 {
		before := randomConf(random)
		before = before[:len(before)-random.IntN(2)] // some files lack their last line end
		file, err := ParseConfFile("f", []byte(before))
		if err != nil {
			continue
		}
		edited++
		if file.String() != before {
			t.Fatalf("parsing changed %q to %q", before, file)
		}

		want := file.Settings()
		want.Global.Password, want.LoadBalancer.FlavorID = text, text
		file.Set(sectionGlobal, "password", text)
		file.Set(sectionLoadBalancer, "flavor-id", text)
		got := mustParseConf(t, file.String()).Settings()
		if names := Changed(want, got); names != nil {
			t.Fatalf("%q became %q, in which %q are wrong", before, file, names)
		}
	}
	if edited < 100 {
		t.Errorf("only %d files were edited", edited)
	}
}

func TestOnlyAReadableCloudConfCanBeEdited(t *testing.T) {
	for _, text := range []string{cloud, openrc} {
		if _, err := ParseConfFile("f", []byte(text)); !errors.Is(err, ErrNotConf) {
			t.Errorf("got %v for:\n%s", err, text)
		}
	}
	_, err := ParseConfFile("f", []byte(confWithoutSecret+`password="hush`))
	refused("f:6: password", "not closed").check(t, nil, err)
}

func TestALoginFromCloudsYAMLIsNotReplaced(t *testing.T) {
	for _, text := range []string{
		"[Global]\nuse-clouds=true\n",
		"[Global]\nuse-clouds=true\nusername=me\npassword=stale\n",
		"[Global]\ncloud=a\n",
		"[Global]\ncloud=a\napplication-credential-id=old\napplication-credential-secret=stale\n",
	} {
		file := mustParseConf(t, text)
		err := file.SetApplicationCredential(Global{ApplicationCredentialID: "i", ApplicationCredentialSecret: "hush"})
		refused("clouds.yaml", "use-clouds").check(t, nil, err)
		if file.String() != text {
			t.Errorf("the file was changed to:\n%s", file)
		}
	}
}
