{{- range $component, $own := include "cleat.workloads" . | fromJson }}
{{- $budget := $own.podDisruptionBudget | default dict }}
{{- if $budget.enabled }}
{{- $it := list $ $component }}
{{- $hasMinimum := not (kindIs "invalid" $budget.minAvailable) }}
{{- $hasMaximum := not (kindIs "invalid" $budget.maxUnavailable) }}
{{- if and $hasMinimum $hasMaximum }}
  {{- fail (printf "%s.podDisruptionBudget has both minAvailable and maxUnavailable: set one to null" (include "cleat.valuesKey" $it)) }}
{{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "cleat.namespacedMeta" $it | nindent 2 }}
spec:
  {{- if $hasMinimum }}
  minAvailable: {{ toJson $budget.minAvailable }}
  {{- else }}
  {{- /* Unlike minAvailable: 1, this lets a single replica be evicted. */}}
  maxUnavailable: {{ $hasMaximum | ternary $budget.maxUnavailable 1 | toJson }}
  {{- end }}
  {{- /* A pod that is not ready serves nobody, so it must not hold up a drain. */}}
  unhealthyPodEvictionPolicy: {{ $budget.unhealthyPodEvictionPolicy | default "AlwaysAllow" }}
  selector:
    {{- include "cleat.podSelector" $it | nindent 4 }}
{{- end }}
{{- end }}
