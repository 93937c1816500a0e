package config

import (
	"slices"
	"strings"
	"unicode/utf8"
)

// warnUnknownKey warns of a line whose key is not one of the section's. earlier are the section's lines above it.
// A key that may be a stray part of a secret is not quoted.
func (r *reader) warnUnknownKey(s section, line confLine, earlier []confLine) {
	if len(r.config.Warnings) > maxWarnings {
		return // the warning would be dropped, so spare the search for near names
	}
	name, at := foldName(line.at.Key), line.at
	if slices.Contains(s.retired, name) {
		r.warn(at.errorf("no longer has any effect and can be removed"))
		return
	}

	near := Nearest(name, s.names())
	if s.name == sectionGlobal && near == "" {
		near = nearestGlobalKey(name)
	}
	rightSection := sectionOf(name)
	// A secret in base64 may end in "=", which makes it look like a key with an empty value.
	hasNoValue := strings.Trim(line.text, "=") == ""
	secretTouchesKey := hasNoValue && isSecretKey(near) && len(name) > len(near)+1

	switch {
	case rightSection != "":
		r.warn(at.errorf("is ignored in [%s]; it belongs in [%s]", s.name, rightSection))
	case secretTouchesKey:
		at.Key = near
		r.warn(at.errorf("this line is ignored: the key needs an = after it"))
	case near != "":
		r.warn(at.errorf("unknown key in [%s] is ignored", s.name).WithFix("did you mean %s?", near))
	case hasNoValue || endsInEmptySecret(earlier):
		at.Key = ""
		r.warn(at.errorf("this line is ignored: it sets no key of [%s]", s.name))
	default:
		r.warn(at.errorf("unknown key in [%s] is ignored", s.name))
	}
}

// endsInEmptySecret reports whether the last line is like "password =", whose secret may have slipped to the next.
func endsInEmptySecret(lines []confLine) bool {
	if len(lines) == 0 {
		return false
	}
	last := lines[len(lines)-1]
	return last.text == "" && isSecretKey(foldName(last.at.Key))
}

// nearestGlobalKey finds the [Global] key for a name that was copied from a clouds.yaml or an openrc file.
func nearestGlobalKey(name string) string {
	keyOf := clientNames()
	for _, k := range new(Global).section().names() {
		keyOf[k] = k
	}
	near := Nearest(strings.TrimPrefix(name, "os-"), sortedKeys(keyOf))
	return keyOf[near]
}

// reviewLine returns a line's value, and warns where the syntax may have changed it against its writer's will.
func (r *reader) reviewLine(s section, k key, line confLine) value {
	shape, at := line.shape, line.at
	commentCutsWord := shape.commentTouches && line.text != ""
	mayBeCutShort := commentCutsWord || k.secret()
	switch {
	case shape.comment && !shape.quoted && mayBeCutShort:
		r.warn(at.errorf("ends at a # or ; that starts a comment").
			WithFix("if that is part of the value, put the value in double quotes"))
	case shape.joined && k.secret():
		r.warn(at.errorf("ends in a backslash, which joins the next line").
			WithFix(`if it is part of the value, use double quotes and write \\`))
	case shape.innerQuotes && k.secret():
		r.warn(at.errorf("double quotes inside the value are dropped").WithFix(`write \" for each that is part of it`))
	case shape.controlEscape && k.secret():
		r.warn(at.errorf(`\n and \t inside double quotes become a line break and a tab`).
			WithFix(`write \\ for a backslash`))
	}

	if shape.quoted {
		return line.value
	}
	return r.reviewPasted(s, k, line.value)
}

// reviewPasted warns of quotes and blanks that are not syntax, and so became part of a value. It drops them only where
// the value could not have worked with them.
func (r *reader) reviewPasted(s section, k key, v value) value {
	clean, extra := trimBlanks(v.text), "an invisible character, such as a no-break space"
	if inner, ok := cutOddQuotes(clean); ok {
		clean, extra = inner, "single or typographic quotes"
	}
	if clean == v.text {
		return v
	}

	if mayBeMeantAsWritten(s, k) {
		r.warn(v.at.errorf("the value includes %s at its edge", extra).WithFix("if that is not meant, retype it"))
		return v
	}
	r.warn(v.at.errorf("the value is read without %s at its edge", extra).WithFix("retype it"))
	v.text = clean
	return v
}

// mayBeMeantAsWritten reports whether a key's value could work with quotes or blanks at its edge. It is true for
// tls-insecure too, which must not be turned on by a guess.
func mayBeMeantAsWritten(s section, k key) bool {
	switch k.field.(type) {
	case *Secret, *exactBool:
		return true
	case *bool, *int, *count:
		return false
	}
	return s.name != sectionGlobal
}

// cutOddQuotes removes a pair of single, back or typographic quotes from around the text.
func cutOddQuotes(text string) (inner string, found bool) {
	const quotes = "'‘’‚“”„«»`"
	first, head := utf8.DecodeRuneInString(text)
	last, tail := utf8.DecodeLastRuneInString(text[head:])
	if !strings.ContainsRune(quotes, first) || !strings.ContainsRune(quotes, last) {
		return text, false
	}
	return text[head : len(text)-tail], true
}
