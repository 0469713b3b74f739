{{ include "roadstead.prometheusRule" . }}
