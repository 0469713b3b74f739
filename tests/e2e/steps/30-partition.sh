# shellcheck shell=bash
# When packets between the hub's cluster and eu vanish, requests go to us and eu's match goes on.
# When they flow again, so do requests.

is_allocated_in() {
  local match
  match=$(allocate "$1")
  same "the cluster of $1" "$(field "$match" cluster)" "$2"
  is_live "$match"
  echo "$match"
}

for_each "${MEMBERS[*]}" await_member
before=$(is_allocated_in before eu)

eu="{ $(address_of eu-1), $(address_of eu-2) }"
nft -f - <<NFT
table bridge partition {
  chain between {
    type filter hook forward priority filter
    ip saddr $HUB_HOST ip daddr $eu drop
    ip saddr $eu ip daddr $HUB_HOST drop
  }
}
NFT
# At once, so that the hub learns of the partition from this request.
during=$(is_allocated_in during us)
say "failed over to us"
eventually hubs_report eu 0 member_up
kubectl --context hub wait membercluster/eu --for condition=Ready=False --timeout 120s
is_live "$before"

nft delete table bridge partition
await_member eu
kubectl --context hub wait membercluster/eu --for condition=Ready --timeout 120s
after=$(is_allocated_in after eu)
say "healed"
same "a retry's server" "$(field "$(allocate during)" gameServer)" "$(field "$during" gameServer)"
is_live "$before"

end_match "$before" "$during" "$after"
# An attempt that the partition held back may have arrived since, and must not keep a server.
eventually prints '' servers eu Allocated
