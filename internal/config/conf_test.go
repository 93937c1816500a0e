package config

import (
	"strings"
	"testing"
)

const (
	confWithoutSecret = "[Global]\nauth-url=https://keystone.example.test/v3\n" +
		"username=k8s\ntenant-name=shop\ndomain-name=Default\n"
	// conf has six lines.
	conf = confWithoutSecret + "password=hush\n"
)

func TestAConfValueIsReadAsMeantOrGetsAMessage(t *testing.T) {
	password := func(text string) string { return confWithoutSecret + "password" + text + "\n" }
	testFiles(t, []fileTest{
		{"comment sign", password("=hush#hush"), has("password", "hush").warns("f:6: password", "double quotes")},
		{"comment after a blank", password("=hush ;hush"), has("password", "hush").warns("password")},
		{"comment after quotes", password(`="hush#" # note`), has("password", "hush#")},
		{"secret that is all comment", password("=#hush"), refused("no credential", "f:6: password")},
		{"inner quotes", password(`=hush"a"b`), has("password", "hushab").warns("password")},
		{"typographic secret", password("=“hush”"), has("password", "“hush”").warns("password", "quotes")},
		{"typographic region", conf + "region=“One”", has("region", "One").warns("f:7: region")},
		{
			"quoted network",
			conf + "[Networking]\npublic-network-name='a'",
			has("[Networking] public-network-name", `"'a'"`).warns("quotes"),
		},
		{"no-break spaces around =", password("\u00a0=\u00a0hush"), has("password", "hush")},
		{"no-break space after a secret", password("=hush\u00a0"), has("password", "hush\u00a0").warns("no-break")},
		{"no-break space after a name", conf + "region=One\u00a0", has("region", "One").warns("no-break")},
		{"Windows path", conf + `ca-file="C:\certs\ca.pem"`, has("ca-file", `C:\certs\ca.pem`)},
		{"mixed backslashes", password(`="hush\n\d"`), refused("f:6: password", "backslash")},
		{"escape in a secret", password(`="hush\new"`), has("password", "hush\new").warns("password")},
		{"joined line", password("=hush\\\nregion=x"), has("password", "hushregion=x").warns("password", "joins")},
		{"Latin-1 secret", password("=hush\xe9"), refused("f:6: password", "UTF-8")},
		{"Latin-1 secret with a comment sign", password("=\"hush #\xe9\""), refused("f:6: password", "UTF-8")},
		{
			"bare seconds",
			conf + "[LoadBalancer]\nmonitor-delay=7",
			has("[LoadBalancer] monitor-delay", "7s").warns("write 7s"),
		},
		{"inexact tls-insecure", conf + "tls-insecure=True", has("tls-insecure", "false").warns("tls-insecure")},
		{"zero timeout", conf + "[Metadata]\nrequest-timeout=0", has("[Metadata] request-timeout", "1m0s")},
		{
			"own metadata keys",
			conf + "[Metadata]\nservice-url=https://m.example.test\nca-file=a\nconfig-drive=b\nservice-timeout=2s",
			has("[Metadata] service-url", "https://m.example.test", "[Metadata] ca-file", "a", "ca-file", "",
				"[Metadata] config-drive", "b", "[Metadata] service-timeout", "2s"),
		},
		{
			"bad search order",
			conf + "[Metadata]\nsearch-order=configdrive",
			has().warns("f:8: search-order", `"configdrive"`),
		},
		{"sort order", conf + "[Networking]\naddress-sort-order=10.0.0.1/8, x fd00::/8",
			has("[Networking] address-sort-order", "10.0.0.0/8, fd00::/8").warns("item 2")},
		{"bad bool", conf + "[LoadBalancer]\nenabled=maybe", refused("f:8: enabled", `"maybe"`)},
		{"negative count", conf + "[LoadBalancer]\nmonitor-max-retries=-1", refused("f:8: monitor-max-retries")},
		{"bad version", conf + "[LoadBalancer]\nlb-version=v1", refused("f:8: lb-version", "v2")},
		{"bad value for another program", conf + "[BlockStorage]\nrescan-on-resize=x", has().warns("f:8: rescan-on-resize")},
		{"bad endpoint type", conf + "os-endpoint-type=private", refused("f:7: os-endpoint-type", "internal")},
		{"lines run together", conf + "use-clouds=false password=hush", refused("f:7: use-clouds")},
		{"URL without a scheme", "[Global]\nauth-url=k8s:hush@keystone", refused("f:2: auth-url", "https://")},
	})
}

func TestAMistypedConfKeyOrLineIsNamed(t *testing.T) {
	testFiles(t, []fileTest{
		{"misspelt key", conf + "regoin=x", has().warns("f:7: regoin", "did you mean region?")},
		{"key of clouds.yaml", conf + "region_name=x", has("region", "").warns("did you mean region?")},
		{
			"misspelt secret key",
			confWithoutSecret + "pasword=hush",
			refused("no credential", "f:6: pasword", "did you mean password?"),
		},
		{"key in the wrong section", conf + "subnet-id=x", has().warns("belongs in [LoadBalancer]")},
		{"far key", conf + "colour=x", has().warns("f:7: colour")},
		{"retired key", conf + "[LoadBalancer]\nuse-octavia=true", has().warns("use-octavia", "no longer")},
		{
			"misspelt section",
			conf + "[LoadBalancers]\nenabled=no",
			has("[LoadBalancer] enabled", "true").warns("did you mean [LoadBalancer]?"),
		},
		{"class without a name", conf + "[LoadBalancerClass]\nsubnet-id=x", has().warns("needs a name")},
		{
			"typographic class",
			conf + "[LoadBalancerClass “a”]\nsubnet-id=x",
			has(`[LoadBalancerClass "a"] subnet-id`, "x"),
		},
		{"alias and key", conf + "project_name=other", has("tenant-name", "shop").warns("f:7: project_name")},
		{"repeated key", conf + "username=b", has("username", "b").warns("line 3")},
		{"secret on its own line", conf + "hush-tail\nhush==", has().warns("f:7:", "f:8:")},
		{"secret below its key", confWithoutSecret + "password=\nhush=1", refused("no credential")},
		{"joined files", conf + "\ufeff[Route]\nrouter-id=a", has("[Route] router-id", "a")},
		{"secret joined to its key", confWithoutSecret + "passwordhush", refused("f:6: password", "needs an =")},
		{"colon", confWithoutSecret + "password: hush", refused("f:6: password", "key = value")},
		{"junk line", conf + "hush!hush", refused("f:7:")},
		{"junk with a quote", conf + `hush="`, refused("f:7:", "quote")},
		{"broken header", conf + "[hush", refused("f:7:", "header")},
		{"no header", "password=hush\n", refused("f:1: password", "[Global]")},
		{"key above the header", "hush\n" + conf, refused("f:1:", "before any section")},
		{"only named clouds", strings.Replace(conf, "]", ` "a"]`, 1), refused(`[Global "a"]`)},
	})
}

func TestAnIncompleteCredentialIsRefusedWithTheMissingKey(t *testing.T) {
	global := func(lines ...string) string {
		return "[Global]\nauth-url=https://keystone.example.test/v3\n" + strings.Join(lines, "\n")
	}
	testFiles(t, []fileTest{
		{"no user", global("password=hush"), refused("username or user-id")},
		{"no user domain", global("password=hush", "username=a"), refused("user-domain-name")},
		{"no project domain", global("password=hush", "user-id=a", "tenant-name=b"), refused("tenant-domain-name")},
		{"no project", global("password=hush", "user-id=a"), has().warns("no project")},
		{"unscoped token", global("token=hush"), refused("token also needs tenant-id")},
		{"token", global("token=hush", "tenant-id=a"), has("token", "hush")},
		{"trust without password", global("trust-id=a", "user-id=b", "token=hush"), refused("trustee-password")},
		{"trustee", global("trust-id=a", "trustee-id=b", "trustee-password=hush"), has("trustee-id", "b")},
		{"credential without secret", global("application-credential-id=a"), refused("application-credential-secret")},
		{"secret without credential", global("application-credential-secret=hush"), refused("application-credential-id")},
		{
			"named credential without user",
			global("application-credential-name=a", "application-credential-secret=hush"),
			refused("username"),
		},
		{"password and credential", conf + "application-credential-id=a", has().warns("password comes first")},
		{"half a client certificate", conf + "cert-file=missing.pem", has().warns("key-file")},
		{"own domain wins", conf + "tenant-domain-name=b\ndomain-id=c", has("tenant-domain-id", "").warns("f:8: domain-id")},
	})
}

func TestAnEmptyTextCountsAsUnset(t *testing.T) {
	const internalNames = "[Networking] internal-network-name"
	testFiles(t, []fileTest{
		{"internal network", conf + "[Networking]\ninternal-network-name=\"\"", has(internalNames, "")},
		{"public network", conf + "[Networking]\npublic-network-name=", has("[Networking] public-network-name", "")},
		{"beside a name", conf + "[Networking]\ninternal-network-name=a\ninternal-network-name=", has(internalNames, `"a"`)},
		{"algorithm", conf + "[LoadBalancer]\nlb-method=\"\"", has("[LoadBalancer] lb-method", "ROUND_ROBIN")},
		{
			"suffix",
			conf + "[LoadBalancer]\ningress-hostname-suffix=\"\"",
			has("[LoadBalancer] ingress-hostname-suffix", "nip.io"),
		},
		{"endpoint type", conf + "os-endpoint-type=\"\"", has("os-endpoint-type", "public")},
	})
}

func TestAMistypedRequestForInternalLoadBalancersIsRefused(t *testing.T) {
	const public = "public addresses"
	testFiles(t, []fileTest{
		{"typo", conf + "[LoadBalancer]\ninternal-ib=true", refused("f:8: internal-ib", public, "internal-lb = true")},
		{"another word", conf + "[LoadBalancer]\ninternal=true", refused("f:8", public)},
		{"wrong section", conf + "internal-lb=true", refused("f:7", public, "[LoadBalancer]")},
		{"misspelt section", conf + "[LoadBalancers]\ninternal-lb=true", refused("f:8", public)},
		{"right", conf + "[LoadBalancer]\ninternal_lb=true", has("[LoadBalancer] internal-lb", "true")},
		{"also right", conf + "internal-lb=true\n[LoadBalancer]\ninternal-lb=false", has().warns("f:7")},
		{"turned off", conf + "[LoadBalancer]\ninternal-ib=false", has().warns("internal-lb")},
	})
}
