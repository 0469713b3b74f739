# shellcheck shell=bash
# Starts the clusters of lib/layout.sh, and returns once their nodes are Ready.

# shellcheck source=tests/e2e/clusters/credentials.sh
source tests/e2e/clusters/credentials.sh
# shellcheck source=hack/oci.sh
source hack/oci.sh

make_network() {
  local node peer
  ip link set lo up
  ip link add lan type bridge
  ip address add "$OUTSIDE/24" dev lan
  ip link set lan up
  for node in "${NODES[@]}"; do
    ip netns add "$node"
    ip link add "$node" master lan up type veth peer name eth0 netns "$node"
    ip -n "$node" address add "$(address_of "$node")/24" dev eth0
    ip -n "$node" link set lo up
    ip -n "$node" link set eth0 up
    # Services need a default route. It leads no further.
    ip -n "$node" route add default via "$OUTSIDE"
    for peer in "${NODES[@]}"; do
      if [[ $peer != "$node" && ${peer%-*} == "${node%-*}" ]]; then
        ip -n "$node" route add "$(pods_of "$peer")" via "$(address_of "$peer")"
      fi
    done
  done
}

make_pause_image() {
  mkdir "$E2E_DIR/pause"
  cp /bin/busybox "$E2E_DIR/pause/"
  write_image "$E2E_DIR/pause" '{"Entrypoint": ["/busybox", "sleep", "inf"]}' \
    "$PAUSE_IMAGE" "$E2E_DIR/pause.tar"
}

# The machine's etcd stands in for the one that the hub's chart names, laid out as that image is.
load_etcd_image() {
  local name
  name=$(sed -n 's/^  image: //p' charts/roadstead-hub/values.yaml)
  install -D "$(command -v etcd)" "$E2E_DIR/etcd/usr/local/bin/etcd"
  write_image "$E2E_DIR/etcd" '{"Cmd": ["/usr/local/bin/etcd"]}' "$name" "$E2E_DIR/etcd.tar"
  eventually ctr --address "$(containerd_of hub-1)" --namespace k8s.io images import "$E2E_DIR/etcd.tar"
}

await_cluster() {
  eventually kubectl --context "$1" get --raw /readyz
  # kubeadm would do this. Port forwarding needs it, and so the tunnel does.
  kubectl --context "$1" create clusterrolebinding api-server-to-kubelet \
    --clusterrole system:kubelet-api-admin --user kube-apiserver-kubelet-client >/dev/null
}

await_node() {
  eventually ctr --address "$(containerd_of "$1")" --namespace k8s.io images import "$E2E_DIR/pause.tar"
  eventually kubectl --context "${1%-*}" wait "node/$1" --for condition=Ready --timeout 10s
}

make_network
make_pause_image
for_each "${CLUSTERS[*]}" make_credentials
merge_kubeconfigs
for node in "${NODES[@]}"; do
  mkdir -p "$E2E_DIR/nodes/$node"
  setsid --fork tests/e2e/clusters/node "$node" </dev/null &>"$E2E_DIR/logs/$node.log"
done
load_etcd_image
for_each "${CLUSTERS[*]}" await_cluster
say "the control planes are up"
for_each "${NODES[*]}" await_node
say "the nodes are Ready"
