package config

import (
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"gopkg.in/gcfg.v1"
)

type gcfgDuration struct{ time.Duration }

func (d *gcfgDuration) UnmarshalText(text []byte) (err error) {
	d.Duration, err = time.ParseDuration(string(text))
	return err
}

type gcfgClass struct {
	SubnetID string `gcfg:"subnet-id"`
}

// gcfgFile has a key of each type, for gcfg, the reader that cloud-provider-openstack uses.
type gcfgFile struct {
	Global     struct{ Password string }
	Networking struct {
		Names []string `gcfg:"public-network-name"`
	}
	LoadBalancer struct {
		Enabled bool
		Flavor  string       `gcfg:"flavor-id"`
		Shared  int          `gcfg:"max-shared-lb"`
		Retries uint         `gcfg:"monitor-max-retries"`
		Delay   gcfgDuration `gcfg:"monitor-delay"`
	}
	LoadBalancerClass map[string]*gcfgClass
}

func readWithGcfg(text string) (file gcfgFile, accepted bool) {
	defer func() { _ = recover() }() // gcfg panics on some bad escapes
	lb := &file.LoadBalancer
	lb.Enabled, lb.Shared, lb.Retries, lb.Delay.Duration = true, 2, 1, 5*time.Second
	err := gcfg.FatalOnly(gcfg.ReadStringInto(&file, text))

	// To cleat, a class without a name cannot be chosen, and an empty network name means unset.
	delete(file.LoadBalancerClass, "")
	file.Networking.Names = slices.DeleteFunc(file.Networking.Names, func(name string) bool { return name == "" })
	return file, err == nil
}

// refusedCharacter matches a CR inside a line, and U+FFFD.
var refusedCharacter = regexp.MustCompile(`\r[^\r\n]|\x{fffd}`)

// compareWithGcfg reports whether gcfg accepts the text, and if so demands the same values.
func compareWithGcfg(t *testing.T, text string) bool {
	t.Helper()
	want, accepted := readWithGcfg(text)
	if !accepted {
		return false
	}
	// gcfg drops a CR inside a line and keeps U+FFFD, where cleat asks for the file to be saved again.
	decoded, err := settingsText("f", text)
	if err != nil && refusedCharacter.MatchString(text) {
		return false
	}

	// Bad values of the keys that gcfgFile lacks are beyond this comparison.
	r := newReader(nil, sectionLoadBalancer, sectionNetworking, sectionRoute, sectionBlockStorage, sectionMetadata)
	if err == nil {
		err = r.readConf("f", decoded)
	}
	if err != nil {
		t.Fatalf("gcfg accepts %q, but: %v", text, err)
	}
	got := gcfgFile{LoadBalancerClass: map[string]*gcfgClass{}}
	lb, ours := &got.LoadBalancer, r.config.LoadBalancer
	lb.Enabled, lb.Flavor, lb.Shared = ours.Enabled, ours.FlavorID, ours.MaxSharedLB
	lb.Retries, lb.Delay.Duration = uint(ours.MonitorMaxRetries), ours.MonitorDelay
	got.Global.Password = r.globals[""]["password"].text
	got.Networking.Names = r.config.Networking.PublicNetworkNames
	for name, class := range r.config.Classes {
		got.LoadBalancerClass[name] = &gcfgClass{class.SubnetID}
	}
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("%q (-gcfg +ours):\n%s", text, diff)
	}
	return true
}

func randomConf(random *rand.Rand) string {
	pick := func(items ...string) string { return items[random.IntN(len(items))] }
	text := func() string {
		var parts []string
		for range random.IntN(5) {
			parts = append(parts, pick("a", "é", " ", "\t", `"`, `"a #;"`, `""`, `\"`, `"\\\n\t"`, "\\\n", "\\\r\n", `\`,
				"#", ";", "=", "'", "“", "\u00a0", "\ufeff", "\x1a", "\r", "[", "$"))
		}
		return strings.Join(parts, "")
	}
	var file strings.Builder
	for range 1 + random.IntN(3) {
		lines := [][3]string{
			{"[Global]", "password", text()},
			{"[ global ] ; x", "PASSWORD", text()},
			{`[Global "x"]`, "password", text()},
			{"[Other]", "other", text()},
			{"[Networking]", "public-network-name", text()},
			{`[LoadBalancerClass"a\"]\\"]`, "subnet-id", text()},
			{"[LoadBalancer]", "flavor-id", text()},
			{"[LoadBalancer]", "enabled", pick("no", "OFF", `"0"`, "Yes", "")},
			{"[LoadBalancer]", pick("max-shared-lb", "monitor-max-retries"), pick("010", "0x1f", "-3", `" 4"`, "+5")},
			{"[LoadBalancer]", "monitor-delay", pick("1m30s", `"1.5s"`, "0", "7")},
		}
		line := lines[random.IntN(len(lines))]
		file.WriteString(line[0] + pick("\n", "\r\n", "\n\n  "))
		file.WriteString(line[1] + pick("=", " = ", "\t=", "=", " #"))
		file.WriteString(line[2] + pick("\n", "\r\n", " # x\n"))
	}
	return file.String()
}

func TestSameValuesAsGcfg(t *testing.T) {
	random, accepted := rand.New(rand.NewPCG(1, 2)), 0
	for range 5000 {
		if compareWithGcfg(t, randomConf(random)) {
			accepted++
		}
	}
	if accepted < 1000 {
		t.Errorf("gcfg accepted only %d files, so little was compared", accepted)
	}
}

func FuzzSameValuesAsGcfg(f *testing.F) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 30 {
		f.Add(randomConf(random))
	}
	for _, dir := range caseDirs(f) {
		f.Add(mustRead(f, caseInput(dir)))
	}
	f.Fuzz(func(t *testing.T, text string) { compareWithGcfg(t, text) })
}

// FuzzLoad demands of any file either a complete credential or an error that names the file.
func FuzzLoad(f *testing.F) {
	for _, dir := range caseDirs(f) {
		f.Add(mustRead(f, caseInput(dir)))
	}
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(foldName(text), "-file") {
			return // it could name any file of the machine
		}
		writeFiles(t, map[string]string{"input": text})
		got, err := Load(Source{Path: "input"})
		switch {
		case err == nil && (got.Global.AuthURL == "" || got.Global.Method() == ""):
			t.Errorf("accepted without a credential: %+v", got.Global)
		case err != nil && !strings.Contains(err.Error(), "input") && !strings.Contains(err.Error(), "clouds.yaml"):
			t.Errorf("the error names no file: %v", err)
		}
	})
}

// FuzzSecretStaysOutOfMessages puts arbitrary text around a password, in each kind of file.
func FuzzSecretStaysOutOfMessages(f *testing.F) {
	for _, sign := range []string{`"`, "'", "*", "!", "$", "${", "$(", "#", ";", `\`, "{", "&", " ", "\xff"} {
		f.Add(sign, "")
		f.Add("a"+sign, sign+"b")
	}
	f.Fuzz(func(t *testing.T, before, after string) {
		if secretMark.MatchString(before+after) || strings.ContainsAny(before+after, "\r\n") {
			return
		}
		for _, file := range []string{conf, cloud, openrc} {
			writeFiles(t, map[string]string{"f": strings.Replace(file, "hush", before+"hush"+after, 1)})
			if got, err := Load(Source{Path: "f"}); err != nil {
				checkMessage(t, err.Error(), nil)
			} else {
				checkMessage(t, strings.Join(got.Warnings, "\n"), nil)
			}
		}
	})
}
