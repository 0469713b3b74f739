{{ include "roadstead.objectsOf" (list . "files/rbac/hub.yaml" dict) }}
{{ include "roadstead.objectsOf" (list . "files/rbac/allocator.yaml" dict) }}
