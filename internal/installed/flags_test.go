package installed

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestFlagsAreReadAsTheProgramGetsThem(t *testing.T) {
	container := corev1.Container{
		Command: []string{"/bin/cleat", "controller", "-v=2"},
		Args: []string{
			"--cluster_name", "$(NAME)", "--leader-elect", "", "--user-agent=$$(NAME)", "--cluster-id=$(ID)", "--a=$(LOOP)",
		},
		Env: []corev1.EnvVar{
			{Name: "SITE", Value: "west"}, {Name: "NAME", Value: "old"}, {Name: "NAME", Value: "prod-$(SITE)"},
			{Name: "ID", ValueFrom: &corev1.EnvVarSource{}}, {Name: "LOOP", Value: "$(LOOP)"},
		},
	}
	want := []Flag{
		{Name: "v", Value: "2"}, {Name: "cluster-name", Value: "prod-west"}, {Name: "leader-elect", Value: "true"},
		{Name: "user-agent", Value: "$(NAME)"}, {Name: "cluster-id", Value: "$(ID)", Unknown: true},
		{Name: "a", Value: "$(LOOP)", Unknown: true},
	}
	if got := FlagsOf(container); !slices.Equal(got, want) {
		t.Errorf("the flags are %v, want %v", got, want)
	}
	if got := (Program{Container: container}).Flag("cluster-id"); got != "" {
		t.Errorf("a value from a Secret is %q, want none", got)
	}
}

func TestFlagsAreReadFromAShellsScript(t *testing.T) {
	script := "exec /bin/controller --cluster-name=prod \\\n  --cluster-cidr $PODS --v=\"2\""
	program := Program{Container: corev1.Container{Command: []string{"sh", "-c"}, Args: []string{script}}}
	if name := program.ClusterName(); name != "prod" {
		t.Errorf("the cluster's name is %q", name)
	}
	if !program.HasUnknownValue("cluster-cidr") || !program.HasUnknownValue("v") {
		t.Errorf("the shell's words count as known in %+v", program.Flags())
	}
}
