{{- if not .Values.store.external.endpoints }}
{{- include "roadstead.checkStore" . }}
{{- $store := .Values.store }}
{{- /*
The count is in the selector, which cannot be changed. So the API server refuses another count too,
whatever tool applies this. New members could otherwise start a second store beside the first.
*/}}
{{- $selector := set (include "roadstead.storeSelector" . | fromYaml) "roadstead.dev/store-members" (toString $store.members) }}
{{- $peers := list }}
{{- range until (int $store.members) }}
{{- $peers = append $peers (printf "roadstead-store-%d=%s:2380" . (include "roadstead.storeHost" .)) }}
{{- end -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "roadstead.storeMetadata" . | nindent 2 }}
spec:
  clusterIP: None
  # Members must find each other before they can be ready.
  publishNotReadyAddresses: true
  selector:
    {{- include "roadstead.storeSelector" . | nindent 4 }}
  ports:
    - {name: api, port: 2379, targetPort: api}
    - {name: peer, port: 2380, targetPort: peer}
    - {name: ops, port: 8080, targetPort: ops}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "roadstead.storeMetadata" . | nindent 2 }}
spec:
  serviceName: roadstead-store
  replicas: {{ $store.members }}
  podManagementPolicy: Parallel
  revisionHistoryLimit: 3
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  {{- if $store.volume.enabled }}
  # The hub rebuilds an empty store, so the data is not worth keeping.
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete, whenScaled: Retain}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $store.volume.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote $store.volume.size }}}
  {{- end }}
  template:
    metadata:
      labels:
        {{- merge (include "roadstead.storeLabels" . | fromYaml) $selector $store.labels | toYaml | nindent 8 }}
      {{- with $store.annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      {{- range $field, $value := merge (pick .Values "imagePullSecrets") (pick $store "nodeSelector" "tolerations" "affinity" "priorityClassName") }}
      {{- if $value }}
      {{- dict $field $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- with $store.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        {{- range $key := list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ $key }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- toYaml $selector | nindent 14 }}
        {{- end }}
        {{- end }}
      {{- $settings := set (include "roadstead.containerSettings" . | fromYaml) "resources" ($store.resources | default dict) }}
      initContainers:
        - name: copy-program
          {{- toYaml $settings | nindent 10 }}
          command: [roadstead, copy-program, /opt/roadstead/roadstead]
          volumeMounts:
            - {name: program, mountPath: /opt/roadstead}
      containers:
        - name: store
          {{- set $settings "image" $store.image | toYaml | nindent 10 }}
          command: [/opt/roadstead/roadstead, store]
          args:
            - --name=$(POD_NAME)
            - --peers={{ join "," $peers }}
            - "--listen={{ .Values.listenAddress }}:2379"
            - "--peer-listen={{ .Values.listenAddress }}:2380"
            - "--ops-listen={{ .Values.listenAddress }}:8080"
            - --data-dir=/var/lib/roadstead
            - --quota={{ include "roadstead.storeQuota" . }}
            {{- with $store.extraArgs }}
            {{- prepend . "--" | toYaml | nindent 12 }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: RUST_LOG
              value: {{ quote .Values.logLevel }}
          ports:
            - {name: api, containerPort: 2379}
            - {name: peer, containerPort: 2380}
            - {name: ops, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: ops}
            periodSeconds: 1
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: ops}
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts:
            - {name: program, mountPath: /opt/roadstead, readOnly: true}
            - {name: tls, mountPath: /etc/roadstead, readOnly: true}
            - {name: data, mountPath: /var/lib/roadstead}
      volumes:
        - {name: program, emptyDir: {}}
        # The hub's leader writes this Secret, and the pod waits for it.
        - name: tls
          secret: {secretName: roadstead-store, defaultMode: 288}
        {{- if not $store.volume.enabled }}
        - {name: data, emptyDir: {}}
        {{- end }}
{{- if and .Values.podDisruptionBudget.enabled (gt (int $store.members) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "roadstead.storeMetadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "roadstead.storeSelector" . | nindent 6 }}
{{- end }}
{{- end }}
