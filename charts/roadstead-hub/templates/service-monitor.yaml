{{ include "roadstead.serviceMonitor" (list . (list "hub" "estimator" "store")) }}
