package openstack

import (
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"net/http"
	"regexp"
	"strings"
	"time"
	"unicode"

	"cleat/internal/fault"
)

// Kind sorts failures by what a caller can do about them.
type Kind string

// The kinds of failure. NotFound is given only for a service's own answer: the same status from a
// gateway in front of it is Unavailable.
const (
	NotFound     Kind = "not found"
	Conflict     Kind = "conflict"
	Quota        Kind = "quota"
	Throttled    Kind = "throttled"
	Unauthorized Kind = "unauthorized"
	Denied       Kind = "denied"
	Invalid      Kind = "invalid"
	Unavailable  Kind = "unavailable"
)

// Error is a request that failed. If it has a fix, it wraps a *fault.Error with the same message.
type Error struct {
	Kind    Kind
	Action  string // "get server 1234"
	Service Service
	// Status is zero if no answer came.
	Status int
	// Type is the service's name for the fault, such as "itemNotFound" or "OverQuota".
	Type      string
	Message   string
	RequestID string
	// Fix says what a user can do, and Setting names the setting that it concerns. Unwrap offers both as a fault.Error.
	Fix, Setting string
	// Date is the time of the answer by the cloud's clock, or zero if it gave none.
	Date time.Time
	// Uncertain marks a write that may have taken effect.
	Uncertain bool
	cause     error
}

func (e *Error) Error() string { return e.asFault().Error() }

// Unwrap leads to the cause, through a *fault.Error if there is a fix.
func (e *Error) Unwrap() error {
	if e.Fix == "" {
		return e.cause
	}
	return e.asFault()
}

// Cause returns the failure of the connection, or nil if there was none.
func (e *Error) Cause() error { return e.cause }

func (e *Error) asFault() *fault.Error {
	return &fault.Error{Err: requestProblem{failure: e}, Setting: e.Setting, Fix: e.Fix}
}

// requestProblem is an Error without its fix.
type requestProblem struct{ failure *Error }

func (p requestProblem) Unwrap() error { return p.failure.cause }

func (p requestProblem) Error() string {
	e := p.failure
	text := fmt.Sprintf("%s: the %s service answered %d", e.Action, e.Service, e.Status)
	if e.Status == 0 {
		text = fmt.Sprintf("%s: no answer from the %s service", e.Action, e.Service)
	}
	if e.Type != "" {
		text += " " + e.Type
	}
	if e.Message != "" {
		text += ": " + strings.TrimSuffix(e.Message, ".")
	}
	if e.RequestID != "" {
		text += " (request " + e.RequestID + ")"
	}
	return text
}

// Is reports whether err holds a failed request of that kind.
func Is(err error, kind Kind) bool {
	failure, ok := errors.AsType[*Error](err)
	return ok && failure.Kind == kind
}

// IsUncertain reports whether err holds a write that may have taken effect.
func IsUncertain(err error) bool {
	failure, ok := errors.AsType[*Error](err)
	return ok && failure.Uncertain
}

// errorBody is the error body of any service; each fills different fields.
type errorBody struct {
	Type        string `json:"type"`
	Message     string `json:"message"`
	Description string `json:"description"` // Barbican
	FaultString string `json:"faultstring"` // Octavia
}

// parseFault reads an error body. own is false for a page that no OpenStack service wrote.
func parseFault(body []byte) (faultType, message string, own bool) {
	var flat errorBody
	if json.Unmarshal(body, &flat) == nil && flat.FaultString+flat.Description != "" {
		return "", flat.FaultString + flat.Description, true
	}
	var wrapped map[string]errorBody
	if json.Unmarshal(body, &wrapped) == nil && len(wrapped) == 1 {
		for key, inner := range wrapped {
			switch {
			case inner.Message == "":
			case key == "NeutronError" || key == "error":
				return inner.Type, inner.Message, true
			default:
				return key, inner.Message, true
			}
		}
	}
	if flat.Message != "" {
		body = []byte(flat.Message)
	}
	return "", plainText(string(body)), false
}

var markup = regexp.MustCompile(`(?s)<(style|script).*?</(style|script)>|<[^>]*>`)

func plainText(page string) string { return html.UnescapeString(markup.ReplaceAllString(page, " ")) }

// refusal turns an answer with an unwanted status into an Error.
func refusal(req request, answer *response) *Error {
	faultType, message, own := parseFault(answer.body)
	failure := &Error{
		Action: req.action, Service: req.service, Status: answer.status, RequestID: answer.requestID(),
		Type: faultType, Message: message, Kind: kindOf(answer.status, faultType, message),
		Uncertain: req.method != http.MethodGet && answer.status >= http.StatusInternalServerError,
	}
	if date, err := http.ParseTime(answer.header.Get("Date")); err == nil {
		failure.Date = date
	}

	// Swift's errors are HTML like a gateway's, so only its header tells them apart.
	fromSwift := req.service == Swift && answer.header.Get("X-Trans-Id") != ""
	objectIsMissing := own && req.service.namesMissingObject(faultType, message)
	switch {
	case failure.Kind == NotFound && !objectIsMissing && !fromSwift:
		failure.Kind = Unavailable
		failure.Fix = "this is not the service's own word that an object is missing: " +
			"check its URL and any gateway in front of it"
	case answer.status >= http.StatusMultipleChoices && answer.status < http.StatusBadRequest:
		target := answer.header.Get("Location")
		failure.Fix = fmt.Sprintf("a redirect to %q is not followed: correct the service's URL", target)
	case failure.Kind == Quota:
		failure.Fix = "free some, or ask the cloud's operator for a larger quota"
	case failure.Kind == Denied:
		failure.Fix = "check the credential's roles in the project"
	}
	return failure
}

// namesMissingObject tells "no such object" from "no such URL", which a wrong endpoint answers to everything.
func (s Service) namesMissingObject(faultType, message string) bool {
	if recognise := s.Info().isMissingObject; recognise != nil {
		return recognise(faultType, message)
	}
	return !isGenericNotFound(message)
}

func isGenericNotFound(message string) bool {
	return strings.HasPrefix(message, "The resource could not be found") || strings.EqualFold(message, "Not Found")
}

// isItemNotFound recognises a missing object of Nova and the services that stem from it.
func isItemNotFound(faultType, message string) bool {
	return faultType == "itemNotFound" && !isGenericNotFound(message)
}

// isTypedNotFound recognises a missing object of Neutron, which has a type for each kind, such as "PortNotFound".
func isTypedNotFound(faultType, _ string) bool { return faultType != "" && faultType != "HTTPNotFound" }

func kindOf(status int, faultType, message string) Kind {
	text := strings.ToLower(faultType + " " + message)
	overQuota := strings.Contains(text, "quota") || strings.Contains(text, "routesexhausted")
	switch status {
	case http.StatusUnauthorized:
		return Unauthorized
	case http.StatusNotFound:
		return NotFound
	case http.StatusTooManyRequests:
		return Throttled
	case http.StatusRequestEntityTooLarge:
		return Quota
	case http.StatusForbidden:
		if overQuota {
			return Quota
		}
		return Denied
	case http.StatusConflict, http.StatusPreconditionFailed:
		if overQuota {
			return Quota
		}
		return Conflict
	case http.StatusBadRequest, http.StatusNotAcceptable, http.StatusMethodNotAllowed, http.StatusNotImplemented:
		if overQuota {
			return Quota
		}
		return Invalid
	default:
		return Unavailable
	}
}

const maxMessageLength = 600

// printable makes the cloud's text one short line without the given secrets, which a service may quote back.
func printable(text string, secrets []string) string {
	const shortestSecret = 4 // masking anything shorter would garble the message
	for _, secret := range secrets {
		inJSON, _ := json.Marshal(secret) // as in the body of a login; a string always encodes
		for _, form := range []string{string(inJSON[1 : len(inJSON)-1]), secret, plainText(secret)} {
			if len(secret) >= shortestSecret && strings.TrimSpace(form) != "" {
				text = strings.ReplaceAll(text, form, "********")
			}
		}
	}

	words := strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) })
	text = strings.Join(words, " ")
	if len(text) > maxMessageLength {
		text = text[:maxMessageLength] + "…"
	}
	return strings.ToValidUTF8(text, "")
}
