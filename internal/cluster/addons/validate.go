package addons

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"cleat/internal/cluster/kube"
	"cleat/internal/fault"
)

// validate finds the commonest mistakes for which an API server would refuse an object, before there is one to ask.
func (o object) validate() error {
	problems := validateMetadata(o.meta(), field.NewPath("metadata"))
	switch typed := o.Object.(type) {
	case *appsv1.Deployment:
		problems = append(problems, validatePod(&typed.Spec.Template)...)
	case *appsv1.DaemonSet:
		problems = append(problems, validatePod(&typed.Spec.Template)...)
	}
	if len(problems) > 0 {
		return fmt.Errorf("%s: %w", o.entry(), problems.ToAggregate())
	}
	return nil
}

func validateMetadata(object metav1.Object, path *field.Path) field.ErrorList {
	return slices.Concat(
		metavalidation.ValidateLabels(object.GetLabels(), path.Child("labels")),
		validation.ValidateAnnotations(object.GetAnnotations(), path.Child("annotations")))
}

func validatePod(pod *corev1.PodTemplateSpec) field.ErrorList {
	problems := slices.Concat(
		validateMetadata(pod, field.NewPath("template", "metadata")),
		metavalidation.ValidateLabels(pod.Spec.NodeSelector, field.NewPath("nodeSelector")))

	// A limit from the values is merged with the chart's default request.
	for _, container := range pod.Spec.Containers {
		for name, limit := range container.Resources.Limits {
			if request := container.Resources.Requests[name]; request.Cmp(limit) > 0 {
				path := field.NewPath("containers").Key(container.Name).Child("resources", "limits", string(name))
				detail := fmt.Sprintf("it is below the request of %s: raise it, or lower the request", &request)
				problems = append(problems, field.Invalid(path, limit.String(), detail))
			}
		}
	}
	return problems
}

// tryChanges has the API server judge, in a dry run, each write that the operator's values have had a part in.
func (p *planner) tryChanges(ctx context.Context, o Options) error {
	for _, a := range o.addons() {
		for _, c := range p.changes {
			isPlainWrite := c.write != nil && c.deleteUID == ""
			if a.given == "" || c.Addon != a.name || !isPlainWrite {
				continue
			}
			if err := p.judge(ctx, o, a, c); err != nil {
				return err
			}
		}
	}
	return nil
}

// judge fails if the API server finds a change invalid, and warns of any other failure of its dry run.
func (p *planner) judge(ctx context.Context, o Options, a addon, c change) error {
	err := p.try(ctx, c)
	if apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) {
		return kube.Permanent(fault.Errorf("the API server refuses %s: %w", c, o.hideSecrets(err)).
			WithSetting(a.setting()).WithFix("correct %s", a.setting()))
	}
	// The object's kind or namespace may come with this very update.
	if err != nil && !apierrors.IsNotFound(err) {
		p.warnf("a dry run of %s has failed: %v", c, o.hideSecrets(err))
	}
	return nil
}

func (p *planner) try(ctx context.Context, c change) error {
	api, err := p.apiOf(ctx, c.entry)
	if err != nil {
		return err
	}
	options := metav1.ApplyOptions{FieldManager: fieldManager, Force: true, DryRun: []string{metav1.DryRunAll}}
	_, err = api.Apply(ctx, c.Name, c.write, options)
	return err
}
