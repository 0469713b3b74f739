{{/* What the hub's templates need to know of the store. */}}

{{- define "roadstead.storeSelector" -}}
app.kubernetes.io/name: roadstead
app.kubernetes.io/component: store
{{- end }}

{{- define "roadstead.storeLabels" -}}
{{ merge (include "roadstead.storeSelector" . | fromYaml) (include "roadstead.labels" . | fromYaml) | toYaml }}
{{- end }}

{{- define "roadstead.storeMetadata" -}}
name: roadstead-store
namespace: roadstead-system
labels:
  {{- include "roadstead.storeLabels" . | nindent 2 }}
{{- end }}

{{/* Takes a member's number. */}}
{{- define "roadstead.storeHost" -}}
roadstead-store-{{ . }}.roadstead-store.roadstead-system.svc
{{- end }}

{{- define "roadstead.storeQuota" -}}
{{ mul .Values.store.quotaMiB 1048576 }}
{{- end }}

{{/* The hub's flags, as a JSON list. */}}
{{- define "roadstead.storeFlags" -}}
{{- $flags := list (print "--store-quota=" (include "roadstead.storeQuota" .)) }}
{{- $flags = append $flags (print "--history-seconds=" (mul .Values.history.hours 3600)) }}
{{- with .Values.history.sizeMiB }}
{{- if gt (mul . 2) (int64 $.Values.store.quotaMiB) }}
{{- fail "history.sizeMiB may be at most half of store.quotaMiB" }}
{{- end }}
{{- $flags = append $flags (print "--history-size=" (mul . 1048576)) }}
{{- end }}
{{- $endpoints := list }}
{{- with .Values.store.external }}
{{- if ne (empty .endpoints) (empty .secret) }}
{{- fail "store.external needs both endpoints and secret" }}
{{- else if .endpoints }}
{{- $endpoints = .endpoints }}
{{- $flags = concat $flags (list (print "--store-secret=" .secret) (print "--store-prefix=" .prefix)) }}
{{- else }}
{{- range until (int $.Values.store.members) }}
{{- $endpoints = append $endpoints (print (include "roadstead.storeHost" .) ":2379") }}
{{- end }}
{{- end }}
{{- end }}
{{- prepend $flags (print "--store=" (join "," $endpoints)) | toJson }}
{{- end }}

{{/*
Refuses what would leave the store's pods waiting. It prints nothing. Under `helm template` every
lookup is empty, so it checks nothing there.
*/}}
{{- define "roadstead.checkStore" -}}
{{- $store := .Values.store }}
{{- with lookup "apps/v1" "StatefulSet" "roadstead-system" "roadstead-store" }}
{{- $members := index .spec.selector.matchLabels "roadstead.dev/store-members" }}
{{- if ne (int $members) (int $store.members) }}
{{- fail (printf "store.members is %s, and cannot change while the store exists. First run: kubectl -n roadstead-system delete statefulset roadstead-store --cascade=foreground. The hub rebuilds the new store, and no match ends." $members) }}
{{- end }}
{{- else }}
{{- if and $store.volume.enabled (lookup "v1" "Namespace" "" "kube-system") }}
{{- $names := list }}
{{- $hasDefault := false }}
{{- range (lookup "storage.k8s.io/v1" "StorageClass" "" "").items }}
{{- $names = append $names .metadata.name }}
{{- $notes := .metadata.annotations | default dict }}
{{- if has "true" (values (pick $notes "storageclass.kubernetes.io/is-default-class" "storageclass.beta.kubernetes.io/is-default-class")) }}
{{- $hasDefault = true }}
{{- end }}
{{- end }}
{{- $class := $store.volume.storageClass }}
{{- if not (ternary $hasDefault (has $class $names) (empty $class)) }}
{{- $lack := ternary "default StorageClass" (print "StorageClass " $class) (empty $class) }}
{{- fail (printf "The store needs volumes, and this cluster has no %s. Set store.volume.storageClass (the cluster has: %s), or set store.volume.enabled=false to do without volumes." $lack (join ", " $names | default "none")) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
