{{ include "roadstead.service" . }}
