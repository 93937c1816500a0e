package config

import (
	"strings"
)

// Method is a way to log in to Keystone.
type Method string

// The methods, in the order in which they are chosen.
const (
	MethodTrust                 Method = "trust"
	MethodToken                 Method = "token"
	MethodPassword              Method = "password"
	MethodApplicationCredential Method = "application credential"
)

// Method says how these settings log in. It is empty when they hold no credential.
func (g Global) Method() Method {
	switch {
	case g.TrustID != "":
		return MethodTrust
	case g.Token != "":
		return MethodToken
	case g.Password != "":
		return MethodPassword
	case g.hasApplicationCredential():
		return MethodApplicationCredential
	}
	return ""
}

func (g Global) hasApplicationCredential() bool {
	return g.ApplicationCredentialID != "" || g.ApplicationCredentialName != "" || g.ApplicationCredentialSecret != ""
}

// credential is the settings of [Global] from any kind of source.
type credential struct {
	values values
	// place names the source in messages.
	place string
	// spell gives the name that a key of [Global] has in that source.
	spell func(key string) string
}

// origin is the place of a fault that lies on no single line.
func (c credential) origin() Origin { return Origin{File: c.place} }

// setGlobal stores the credential and checks that it is complete.
func (r *reader) setGlobal(c credential) error {
	faults := r.applyGlobal(c.values)
	if len(faults) > 0 {
		return r.firstFault(faults)
	}
	if err := c.check(r.config.Global); err != nil {
		return err
	}
	r.reviewCredential(c)
	return nil
}

// applyGlobal stores the values of [Global], and returns a fault for each that it refuses.
func (r *reader) applyGlobal(global values) []error {
	global.inheritDomain(global)
	faults := global.movePEMText()

	s := r.config.Global.section()
	for _, k := range s.keys {
		v := global[k.name]
		if v.text == "" && !v.bare {
			continue
		}
		if err := r.apply(s, k, v); err != nil {
			faults = append(faults, err)
		}
	}
	return faults
}

// check names the first key that the login method needs and lacks.
func (c credential) check(g Global) error {
	if err := c.require("auth-url"); err != nil {
		return err
	}
	switch g.Method() {
	case MethodTrust:
		return c.checkTrust()
	case MethodToken:
		return c.checkToken()
	case MethodPassword:
		return c.checkPassword(g)
	case MethodApplicationCredential:
		return c.checkApplicationCredential()
	}
	return c.origin().errorf("no credential").WithFix("set %s, or %s and %s",
		c.spell("password"), c.spell("application-credential-id"), c.spell("application-credential-secret"))
}

func (c credential) checkTrust() error {
	if err := c.requireWith("trust-id", "password", "trustee-password"); err != nil {
		return err
	}
	if c.values.has("trustee-id") {
		return nil
	}
	return c.checkUser("trust-id")
}

func (c credential) checkToken() error {
	if err := c.requireWith("token", "tenant-id", "tenant-name", "domain-id", "domain-name"); err != nil {
		return err
	}
	return c.checkProject()
}

func (c credential) checkPassword(g Global) error {
	if err := c.checkUser("password"); err != nil {
		return err
	}
	if g.hasApplicationCredential() {
		return nil // reviewCredential warns of the two methods, which is the likelier mistake
	}
	return c.checkProject()
}

func (c credential) checkApplicationCredential() error {
	const id, name, secret = "application-credential-id", "application-credential-name", "application-credential-secret"
	if err := c.require(secret); err != nil {
		return err
	}
	if c.values.has(id) {
		return nil
	}
	if err := c.requireWith(secret, id, name); err != nil {
		return err
	}
	return c.checkUser(name)
}

// checkUser demands a user's ID, or a name and a domain. given is the key that calls for a user.
func (c credential) checkUser(given string) error {
	if err := c.requireWith(given, "username", "user-id"); err != nil {
		return err
	}
	if c.userLacksDomain() {
		return c.requireWith("username", "user-domain-name", "user-domain-id", "domain-name")
	}
	return nil
}

func (c credential) checkProject() error {
	if c.projectLacksDomain() {
		return c.requireWith("tenant-name", "tenant-domain-name", "tenant-domain-id", "domain-name")
	}
	return nil
}

func (c credential) userLacksDomain() bool {
	onlyByName := c.values.has("username") && !c.values.has("user-id")
	return onlyByName && !c.usesKeystoneV2() && !c.values.has("user-domain-name", "user-domain-id", "domain-name")
}

func (c credential) projectLacksDomain() bool {
	onlyByName := c.values.has("tenant-name") && !c.values.has("tenant-id")
	return onlyByName && !c.usesKeystoneV2() && !c.values.has("tenant-domain-name", "tenant-domain-id", "domain-name")
}

// usesKeystoneV2 reports whether auth-url names version 2 of Keystone's API, which has no domains.
func (c credential) usesKeystoneV2() bool {
	return strings.HasSuffix(strings.TrimRight(c.values["auth-url"].text, "/"), "/v2.0")
}

// require fails unless the key is set.
func (c credential) require(key string) error {
	if c.values.has(key) {
		return nil
	}
	return c.origin().errorf("%s is missing or empty", c.spell(key)).WithFix("set it")
}

// requireWith fails unless one of the keys in anyOf is set. given is the key that calls for them.
func (c credential) requireWith(given string, anyOf ...string) error {
	if c.values.has(anyOf...) {
		return nil
	}
	names := make([]string, len(anyOf))
	for i, name := range anyOf {
		names[i] = c.spell(name)
	}
	return c.origin().errorf("%s also needs %s", c.spell(given), strings.Join(names, " or ")).WithFix("set one")
}

// reviewCredential warns of settings that are complete, but unlikely to do what was meant.
func (r *reader) reviewCredential(c credential) {
	g, v := r.config.Global, c.values
	switch method := g.Method(); {
	case method != MethodApplicationCredential && g.hasApplicationCredential():
		r.warn(c.origin().errorf("the application credential is not used, because the %s comes first", method).
			WithFix("remove one of them"))
	case method == MethodPassword && !v.has("tenant-id", "tenant-name"):
		r.warn(c.origin().errorf("no project is named").
			WithFix("set %s or %s", c.spell("tenant-id"), c.spell("tenant-name")))
	}

	if v.has("domain-id") && v.has("tenant-domain-name") && !v.has("tenant-id", "tenant-domain-id") {
		const problem = "does not apply to the project, which has %s; cloud-provider-openstack would apply it"
		r.warn(v["domain-id"].at.errorf(problem, c.spell("tenant-domain-name")))
	}
	if v.has("cert-file", "certfilecontents") != v.has("key-file", "keyfilecontents") {
		r.warn(c.origin().errorf("no client certificate is used unless both %s and %s are set",
			c.spell("cert-file"), c.spell("key-file")))
	}
}
