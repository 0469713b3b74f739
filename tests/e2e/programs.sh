# shellcheck shell=bash
# Puts on PATH all that the clusters and the steps run.

# shellcheck source=hack/tools.sh
source hack/tools.sh
export PATH=$PATH:/usr/sbin:/sbin

need_debian containerd containerd
need_debian runc runc
need_debian /usr/lib/cni/bridge containernetworking-plugins
need_debian iptables iptables
need_debian nft nftables
need_debian ip iproute2
need_debian pgrep procps
need_debian curl curl
need_debian jq jq
# A dynamic busybox would not run in an image.
if [[ $(readelf --program-headers /bin/busybox 2>&1) == *INTERP* ]]; then
  need_debian /usr/share/doc/busybox-static busybox-static
fi
need_debian /bin/busybox busybox-static

need kube-apiserver kubernetes-server=1.34.3
need kubelet kubernetes-node=1.34.3
need kubeadm kubernetes-node=1.34.3
need kubectl kubernetes-client=1.34.3
need etcd etcd=3.4.16
need helm kubernetes-helm
need coredns coredns
need traefik traefik=3.7
need openssl openssl
need_debian python3 python3
