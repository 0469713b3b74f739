{{- if .Values.networkPolicy.enabled }}
{{- $agents := dict "podSelector" (dict "matchLabels" (include "roadstead.selector" . | fromYaml)) }}
{{- $isGame := dict "key" "roadstead.dev/gameserver" "operator" "Exists" }}
{{- $games := dict "namespaceSelector" dict "podSelector" (dict "matchExpressions" (list $isGame)) }}
{{- $peers := concat (list $agents $games) .Values.networkPolicy.callers }}
{{- if and (ne .Values.service.type "ClusterIP") (not .Values.networkPolicy.callers) }}
{{- fail "networkPolicy.callers: list where the hub connects from, or the policy would shut it out" }}
{{- end }}
{{- if and .Values.kubernetesApi.enabled (not .Values.networkPolicy.callers) }}
{{- fail "networkPolicy.callers: list the API server's addresses, which kubernetesApi needs" }}
{{- end }}
{{ include "roadstead.networkPolicy" (list . "agent" $peers) }}
{{- end }}
