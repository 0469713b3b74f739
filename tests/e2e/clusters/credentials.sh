# shellcheck shell=bash
# Each cluster's certificates and kubeconfigs, in $E2E_DIR/clusters/NAME.

make_credentials() {
  local cluster=$1 folder=$E2E_DIR/clusters/$1 node
  mkdir -p "$folder"
  # Without a version, kubeadm would ask the internet for one.
  cat >"$folder/kubeadm.yaml" <<YAML
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: $(address_of "$cluster-1")}
nodeRegistration: {name: $cluster-1, criSocket: "unix://$(containerd_of "$cluster-1")"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
clusterName: $cluster
kubernetesVersion: $(kubeadm version -o short)
certificatesDir: $folder
encryptionAlgorithm: ECDSA-P256
networking: {serviceSubnet: $SERVICE_NETWORK}
YAML
  kubeadm init phase certs all --config "$folder/kubeadm.yaml" >"$E2E_DIR/logs/$cluster-kubeadm.log"
  local issue=(kubeadm kubeconfig user --config "$folder/kubeadm.yaml")
  "${issue[@]}" --client-name "admin-$cluster" --org system:masters >"$folder/admin.conf"
  for node in "${NODES[@]}"; do
    if [[ ${node%-*} == "$cluster" ]]; then
      "${issue[@]}" --client-name "system:node:$node" --org system:nodes >"$folder/$node.conf"
    fi
  done
}

# One kubeconfig, with a context named after each cluster.
merge_kubeconfigs() {
  local files=("$E2E_DIR"/clusters/*/admin.conf) merged
  merged=$(IFS=: && KUBECONFIG="${files[*]}" kubectl config view --raw -o json)
  (umask 077 && jq '.contexts[] |= (.name = .context.cluster) | ."current-context" = "hub"' \
    <<<"$merged" >"$KUBECONFIG")
}
