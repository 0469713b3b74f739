{{ include "roadstead.disruptionBudget" . }}
