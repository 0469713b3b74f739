{{- if .Values.networkPolicy.enabled }}
{{- $hubs := dict "podSelector" (dict "matchLabels" (include "roadstead.selector" . | fromYaml)) }}
{{ include "roadstead.networkPolicy" (list . "hub" .Values.networkPolicy.callers) }}
---
{{ include "roadstead.networkPolicy" (list . "estimator" (list $hubs)) }}
{{- if not .Values.store.external.endpoints }}
---
{{ include "roadstead.networkPolicy" (list . "store" (list $hubs)) }}
    - ports: [{port: peer}]
      from:
        - podSelector:
            matchLabels:
              {{- include "roadstead.storeSelector" . | nindent 14 }}
{{- end }}
{{- end }}
