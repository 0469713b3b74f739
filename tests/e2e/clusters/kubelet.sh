# shellcheck shell=bash
# What every node runs. The OOM settings are for a root that lacks CAP_SYS_RESOURCE.

start_containerd() {
  mkdir cni
  cat >cni/pods.conflist <<JSON
{"cniVersion": "1.0.0", "name": "pods", "plugins": [
  {"type": "bridge", "bridge": "pods", "isDefaultGateway": true, "hairpinMode": true,
   "ipam": {"type": "host-local", "subnet": "$(pods_of "$1")"}},
  {"type": "portmap", "capabilities": {"portMappings": true}}]}
JSON
  iptables -t nat -A POSTROUTING -s "$(pods_of "$1")" ! -d "$POD_NETWORK" -j MASQUERADE
  cat >containerd.toml <<TOML
version = 2
disabled_plugins = [
  "io.containerd.internal.v1.opt",
  "io.containerd.snapshotter.v1.aufs",
  "io.containerd.snapshotter.v1.zfs",
]
[grpc]
address = "$(containerd_of "$1")"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$PAUSE_IMAGE"
restrict_oom_score_adj = true
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
conf_dir = "$PWD/cni"
TOML
  daemon containerd --config containerd.toml
}

start_kubelet() {
  local node=$1 cluster=${1%-*}
  local keys=$E2E_DIR/clusters/$cluster
  cat >kubelet.yaml <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$(containerd_of "$node")
authentication: {x509: {clientCAFile: $keys/ca.crt}}
clusterDomain: cluster.local
clusterDNS: [$(address_of "$cluster-1")]
resolvConf: ""
volumePluginDir: /var/lib/volume-plugins
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
featureGates: {KubeletInUserNamespace: true}
# The disk is the machine's, and an image that was collected could not be pulled again.
evictionHard: {memory.available: "0%"}
imageGCHighThresholdPercent: 100
localStorageCapacityIsolation: false
YAML
  GOGC=400 daemon kubelet --config kubelet.yaml --kubeconfig "$keys/$node.conf" \
    --node-ip "$(address_of "$node")"
  # The conntrack table's size is the whole machine's.
  daemon kube-proxy --kubeconfig "$keys/admin.conf" --cluster-cidr "$POD_NETWORK" \
    --oom-score-adj 0 --conntrack-max-per-core 0 \
    --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
}
