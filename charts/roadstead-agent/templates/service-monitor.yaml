{{ include "roadstead.serviceMonitor" (list . (list "agent")) }}
