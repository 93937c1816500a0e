package gateway

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/clip"
)

// maxMessage is the length of the longest message of a condition, in bytes.
const maxMessage = 2048

// problem is an error with the reason that a condition gives for it.
type problem struct {
	reason string
	err    error
}

func newProblem[Reason ~string](reason Reason, err error) *problem {
	return &problem{reason: string(reason), err: err}
}

// conditions edits a copy of an object's conditions. Those of other types, and the times of transitions, stay.
type conditions struct {
	list       []metav1.Condition
	generation int64
}

func editConditions(present []metav1.Condition, generation int64) *conditions {
	return &conditions{list: slices.Clone(present), generation: generation}
}

// report sets a condition that is true unless there is a problem. When true, its reason is its own type.
func (c *conditions) report(conditionType string, p *problem) {
	if p == nil {
		c.set(conditionType, metav1.ConditionTrue, conditionType, "")
		return
	}
	c.set(conditionType, metav1.ConditionFalse, p.reason, p.err.Error())
}

// flag sets a condition that is true while there is a problem, and absent otherwise.
func (c *conditions) flag(conditionType string, p *problem) {
	if p != nil {
		c.set(conditionType, metav1.ConditionTrue, p.reason, p.err.Error())
	} else if !c.isNewer(conditionType) {
		meta.RemoveStatusCondition(&c.list, conditionType)
	}
}

func (c *conditions) set(conditionType string, status metav1.ConditionStatus, reason, message string) {
	if c.isNewer(conditionType) {
		return
	}
	meta.SetStatusCondition(&c.list, metav1.Condition{
		Type:               conditionType,
		Status:             status,
		Reason:             reason,
		Message:            clip.Middle(message, maxMessage),
		ObservedGeneration: c.generation,
	})
}

// isNewer reports whether a condition was written for a later generation of the object than the one that was built.
func (c *conditions) isNewer(conditionType string) bool {
	present := meta.FindStatusCondition(c.list, conditionType)
	return present != nil && present.ObservedGeneration > c.generation
}

// holds reports whether a condition is already true for this generation.
func (c *conditions) holds(conditionType string) bool {
	present := meta.FindStatusCondition(c.list, conditionType)
	return present != nil && present.Status == metav1.ConditionTrue && present.ObservedGeneration == c.generation
}
