package checkup

import (
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/google/go-cmp/cmp"

	"cleat/internal/config"
	"cleat/internal/fault"
	"cleat/internal/openstack"
)

func TestAFindingTakesItsPartsFromTheError(t *testing.T) {
	const general = "put right what the message names, and check again"
	line := config.Origin{File: "cloud.conf", Line: 3}
	inFile := fault.Wrap(&config.Fault{At: line, Err: io.EOF})
	zone := fault.Errorf("no zone").WithChoices("a", "b").WithFix("name one")
	refusal := func(kind openstack.Kind, status int, fix string) error {
		return &openstack.Error{Kind: kind, Action: "get port", Service: openstack.Neutron, Status: status, Fix: fix}
	}

	for name, test := range map[string]struct {
		err  error
		want Finding
	}{
		"a wrapped fault": {
			err:  fmt.Errorf("create: %w", zone),
			want: Finding{Problem: "create: no zone", Fix: "name one", Choices: []string{"a", "b"}},
		},
		"text is not searched for a fix": {
			err:  errors.New("no zone: set one"),
			want: Finding{Problem: "no zone: set one", Fix: general},
		},
		"a line of a file": {
			err:  inFile,
			want: Finding{Problem: "EOF", Setting: &Setting{Origin: line}, Fix: "correct that line"},
		},
		"a wrapped line keeps the wrapper's words": {
			err:  fmt.Errorf("reload: %w", inFile),
			want: Finding{Problem: "reload: cloud.conf:3: EOF", Fix: general},
		},
		"the cloud's refusal": {
			err:  refusal(openstack.Denied, 403, "get a role"),
			want: Finding{Problem: "get port: the network service answered 403", Fix: "get a role"},
		},
		"an outage": {
			err:  refusal(openstack.Unavailable, 500, ""),
			want: Finding{Problem: "get port: the network service answered 500", Fix: fixOutage},
		},
		"joined faults": {
			err: errors.Join(zone, errors.New("one\n  more"), refusal(openstack.Denied, 403, "get a role")),
			want: Finding{
				Problem: "no zone; one more; get port: the network service answered 403",
				Fix:     "name one; get a role", Choices: []string{"a", "b"},
			},
		},
	} {
		if diff := cmp.Diff(test.want, FromError(test.err), cmp.AllowUnexported(Setting{})); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}
