{{ include "roadstead.kubernetesApi" . }}
