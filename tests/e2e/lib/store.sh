# shellcheck shell=bash
# The hub's store, and what a cloud would provide for it.

STORE=app.kubernetes.io/component=store

add_storage_class() {
  kubectl --context hub apply -f - >/dev/null <<YAML
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: local
  annotations: {storageclass.kubernetes.io/is-default-class: "true"}
provisioner: kubernetes.io/no-provisioner
YAML
}

# add_volumes COUNT: each is empty, and is used only once.
add_volumes() {
  local folder
  for _ in $(seq "$1"); do
    folder=$(mktemp -d "$E2E_DIR/nodes/hub-1/volume.XXXXXX")
    cat <<YAML
---
apiVersion: v1
kind: PersistentVolume
metadata: {generateName: store-}
spec:
  storageClassName: local
  capacity: {storage: 5Gi}
  accessModes: [ReadWriteOnce]
  local: {path: $folder}
  nodeAffinity:
    required:
      nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [hub-1]}]}]
YAML
  done | kubectl --context hub create -f - >/dev/null
}

store_volumes() {
  system hub get persistentvolumeclaims -l "$STORE" -o 'jsonpath={range .items[*]}{.spec.volumeName}{"\n"}{end}'
}

store_identity() { system hub get configmap roadstead-store -o 'jsonpath={.data}'; }

store_is_whole() {
  system hub get pods -l "$STORE" -o json |
    jq -e '[.items[] | select(.metadata.deletionTimestamp | not) | .status.containerStatuses[0]? | select(.ready)] | length == 3' &&
    hubs_export 'store_up 1' 'store_members_up 3' 'store_rebuilding_members 0'
}
