{{- if .Values.networkPolicy.enabled }}
{{- $hubs := dict "podSelector" (dict "matchLabels" (include "roadstead.selector" . | fromYaml)) }}
{{ include "roadstead.networkPolicy" (list . "hub" .Values.networkPolicy.callers) }}
---
{{ include "roadstead.networkPolicy" (list . "estimator" (list $hubs)) }}
{{- end }}
