{{ include "roadstead.crds" . }}
