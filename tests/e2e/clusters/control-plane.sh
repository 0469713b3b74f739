# shellcheck shell=bash
# What a cluster's first node runs besides pods.

start_api_server() {
  local keys=$E2E_DIR/clusters/$1
  daemon etcd --data-dir /var/lib/etcd --unsafe-no-fsync --logger zap --log-level warn \
    --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379
  # Collecting garbage less often trades memory for time. The feature gate needs a newer etcd.
  GOGC=400 daemon kube-apiserver --etcd-servers http://127.0.0.1:2379 \
    --feature-gates SizeBasedListCostEstimate=false \
    --advertise-address "$(address_of "$1-1")" --service-cluster-ip-range "$SERVICE_NETWORK" \
    --tls-cert-file "$keys/apiserver.crt" --tls-private-key-file "$keys/apiserver.key" \
    --client-ca-file "$keys/ca.crt" --authorization-mode Node,RBAC \
    --enable-admission-plugins NodeRestriction,OwnerReferencesPermissionEnforcement \
    --kubelet-client-certificate "$keys/apiserver-kubelet-client.crt" \
    --kubelet-client-key "$keys/apiserver-kubelet-client.key" \
    --proxy-client-cert-file "$keys/front-proxy-client.crt" \
    --proxy-client-key-file "$keys/front-proxy-client.key" \
    --requestheader-client-ca-file "$keys/front-proxy-ca.crt" \
    --requestheader-allowed-names front-proxy-client \
    --requestheader-username-headers X-Remote-User --requestheader-group-headers X-Remote-Group \
    --requestheader-extra-headers-prefix X-Remote-Extra- \
    --kubelet-preferred-address-types InternalIP \
    --service-account-key-file "$keys/sa.pub" --service-account-signing-key-file "$keys/sa.key" \
    --service-account-issuer https://kubernetes.default.svc.cluster.local
}

start_controllers() {
  local keys=$E2E_DIR/clusters/$1
  local client=(--kubeconfig "$keys/admin.conf" --leader-elect=false --secure-port 0)
  GOGC=400 daemon kube-controller-manager "${client[@]}" --kube-api-qps 200 --kube-api-burst 400 \
    --root-ca-file "$keys/ca.crt" --service-account-private-key-file "$keys/sa.key" \
    --flex-volume-plugin-dir /var/lib/volume-plugins
  daemon kube-scheduler "${client[@]}"
  # It knows the cluster's Services, and forwards nothing.
  cat >Corefile <<COREFILE
.:53 {
  errors
  kubernetes cluster.local {
    kubeconfig $keys/admin.conf admin-$1@$1
  }
}
COREFILE
  daemon coredns -conf Corefile
}
