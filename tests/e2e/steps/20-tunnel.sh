# shellcheck shell=bash
# us has no load balancer, and drops all that the hub's cluster sends except to its API server.

connection_to() {
  kubectl --context hub get membercluster "$1" -o 'jsonpath={.status.connection}'
}

reaches_us() {
  ip netns exec "$1" curl --silent --insecure --max-time 2 --output /dev/null \
    "https://$(address_of us-1):$2"
}

prints LoadBalancer connection_to eu
prints Tunnel connection_to us
# The kubelet's port stands for all the others.
reaches_us eu-1 10250
reaches_us hub-1 6443
if reaches_us hub-1 10250; then
  fail "the firewall of us lets the hub through"
fi

await_member us
match=$(allocate tunnel only-us)
same "the match's cluster" "$(field "$match" cluster)" us
is_live "$match"
say "allocated through the tunnel"
end_match "$match"
