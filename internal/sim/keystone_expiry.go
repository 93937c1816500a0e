package sim

import (
	"net/http"
	"time"
)

// credentialTime is how Keystone writes an application credential's end: in UTC, without a zone.
const credentialTime = "2006-01-02T15:04:05.000000"

// ExpiringAt returns a value for ApplicationCredential.ExpiresAt.
func ExpiringAt(t time.Time) *string { return new(t.UTC().Format(credentialTime)) }

func (a *ApplicationCredential) expiredBy(now time.Time) bool {
	return a.ExpiresAt != nil && !now.Before(must(time.Parse("2006-01-02T15:04:05", *a.ExpiresAt)))
}

func (c *Cloud) showCredential(r *call) (reply, error) {
	if r.PathValue("user") != r.token.userID {
		return reply{}, refuse(http.StatusForbidden, "You are not authorized to perform the requested action.")
	}
	cred := c.keystone.credentials.get(r.PathValue("id"))
	if cred == nil || cred.UserID != r.token.userID {
		return reply{}, credentialNotFound(r.PathValue("id"))
	}
	return okay(object{"application_credential": object{
		"id": cred.ID, "name": cred.Name, "user_id": cred.UserID, "project_id": cred.ProjectID,
		"unrestricted": cred.Unrestricted, "expires_at": cred.ExpiresAt,
	}})
}
