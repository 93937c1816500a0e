package cli

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"cleat/internal/controller"
)

// clusterRunning has a DaemonSet of the controller for each command line.
func clusterRunning(mayReadNamespace bool, commandLines ...string) *fake.Clientset {
	objects := []runtime.Object{
		&corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "kubernetes", UID: "service-uid"}},
	}
	for i, line := range commandLines {
		set := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: fmt.Sprint("ccm-", i)}}
		set.Spec.Template.Spec.Containers = []corev1.Container{{Args: strings.Fields(peerController + " " + line)}}
		objects = append(objects, set)
	}
	kube := fake.NewClientset(objects...)
	kube.PrependReactor("create", "subjectaccessreviews", func(clienttesting.Action) (bool, runtime.Object, error) {
		answer := authorizationv1.SubjectAccessReviewStatus{Allowed: mayReadNamespace}
		return true, &authorizationv1.SubjectAccessReview{Status: answer}, nil
	})
	return kube
}

// adoptedFlags returns the values that a plan with the given flags would use, and its warnings or its error.
func adoptedFlags(t *testing.T, kube *fake.Clientset, given string) (values, message string) {
	t.Helper()
	flags, err := controller.NewFlags()
	if err != nil {
		t.Fatal(err)
	}
	set := pflag.NewFlagSet("plan", pflag.ContinueOnError)
	addPlanFlags(set, flags)
	if err := set.Parse(strings.Fields(given)); err != nil {
		t.Fatal(err)
	}

	running, err := adoptRunningFlags(t.Context(), kube, set)
	if err != nil {
		return "", err.Error()
	}
	shared := flags.Stock.KubeCloudShared
	values = fmt.Sprintln(shared.ClusterName, shared.ClusterCIDR, flags.Stock.Generic.Controllers,
		flags.ClusterID, shared.CloudProvider.CloudConfigFile)
	return strings.Join(strings.Fields(values), " "), strings.Join(running.warnings, "\n")
}

func TestPlanTakesItsFlagsFromTheRunningController(t *testing.T) {
	const prod = "--cluster-name=prod --cluster-cidr=10.244.0.0/16 --controllers=*,-route --cloud-config=/etc/cloud.conf"
	hidden := clusterRunning(true, prod)
	hidden.PrependReactor("list", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		return true, nil, apierrors.NewForbidden(action.GetResource().GroupResource(), "", errors.New("no role"))
	})

	for name, test := range map[string]struct {
		kube                 *fake.Clientset
		given, want, message string
	}{
		"nothing is given": {kube: clusterRunning(true, prod), want: "prod 10.244.0.0/16 [* -route]"},
		"given flags win": {
			kube: clusterRunning(true, prod), given: "--cluster-name=test --controllers=service",
			want: "test 10.244.0.0/16 [service]", message: `DaemonSet kube-system/ccm-0 runs with "prod"`,
		},
		"a role that hides the namespace": {kube: clusterRunning(false, ""), want: "kubernetes [*] service-uid"},
		"no controller":                   {kube: clusterRunning(true), want: "kubernetes [*]", message: "the plan assumes"},
		"no right to look":                {kube: hidden, want: "kubernetes [*]", message: "may not list"},
		"no right, and no need":           {kube: hidden, given: "--cluster-name=prod", want: "prod [*]"},
		"a name from a Secret":            {kube: clusterRunning(true, "--cluster-name=$(A)"), message: "from a variable"},
		"two names":                       {kube: clusterRunning(true, prod, ""), message: "has the cluster name"},
		"two names, and one is chosen": {
			kube: clusterRunning(true, "--cluster-name=tenant --cluster-id=7", prod), given: "--cluster-name=prod",
			want: "prod 10.244.0.0/16 [* -route]",
		},
		"two names, and a third is given": {
			kube: clusterRunning(true, "--cluster-id=7", prod), given: "--cluster-name=test", want: "test [*]",
		},
		"a range from a ConfigMap": {
			kube: clusterRunning(true, "--cluster-name=prod --cluster-cidr=$(A)"), want: "prod [*]",
			message: "give --cluster-cidr",
		},
	} {
		t.Run(name, func(t *testing.T) {
			got, message := adoptedFlags(t, test.kube, test.given)
			if got != test.want {
				t.Errorf("the flags are %q, want %q", got, test.want)
			}
			if (message == "") != (test.message == "") || !strings.Contains(message, test.message) {
				t.Errorf("the message is %q, want %q", message, test.message)
			}
		})
	}
}
