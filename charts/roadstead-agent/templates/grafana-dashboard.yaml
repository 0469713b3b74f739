{{ include "roadstead.grafanaDashboard" . }}
