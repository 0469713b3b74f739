{{- $flags := list (print "--estimator-image=" (include "roadstead.image" .)) }}
{{- $flags = concat $flags (include "roadstead.storeFlags" . | fromJsonArray) }}

{{- $estimator := dict "imagePullPolicy" .Values.image.pullPolicy }}
{{- range $field, $value := merge (pick .Values "imagePullSecrets") .Values.estimator }}
{{- if $value }}{{ $_ := set $estimator $field $value }}{{ end }}
{{- end }}
{{- $flags = append $flags (print "--estimator-pod=" (toJson $estimator)) }}

{{- $service := "roadstead-hub.roadstead-system" }}
{{- $inCluster := list $service (print $service ".svc") (print $service ".svc." .Values.clusterDomain) }}
{{- range concat $inCluster .Values.tls.hosts }}
{{- $flags = append $flags (print "--tls-san=" .) }}
{{- end }}
{{- with .Values.tls.caSecret }}{{ $flags = append $flags (print "--ca-secret=" .) }}{{ end }}
{{- with .Values.tls.servingSecret }}{{ $flags = append $flags (print "--serving-secret=" .) }}{{ end }}
{{- if .Values.allowUnsafeKubeconfig }}{{ $flags = append $flags "--allow-unsafe-kubeconfig" }}{{ end }}

{{- include "roadstead.deployment" (list . $flags) }}
