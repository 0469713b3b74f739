# shellcheck shell=bash
# A store member that loses its volume rejoins under load, and the store keeps its identity. A store
# that is wiped is rebuilt, and a match from before keeps its server.

# has_new_volumes COUNT BEFORE
has_new_volumes() {
  same "the count of new volumes" "$(store_volumes | grep . | grep -cvFx "$2")" "$1"
}

answer=$(helm upgrade roadstead-hub charts/roadstead-hub --kube-context hub --namespace roadstead-system \
  --reuse-values --set store.members=1 --dry-run=server 2>&1 || true)
[[ $answer == *"store.members is 3, and cannot change"* ]] || fail "for one member, Helm said: ${answer:0:500}"

add_volumes 4
await_member us
eventually store_is_whole
identity=$(store_identity)
match=$(allocate stored only-us)
start_load
add_matchmaker ask_again stored "$match"

volumes=$(store_volumes)
as_documented store replace-member
eventually has_new_volumes 1 "$volumes"
eventually store_is_whole
stop_load
prints "$identity" store_identity
say "the member rejoined"

volumes=$(store_volumes)
as_documented store wipe
# This call has no id, so it needs no store.
without_id=$(call POST '' '{"fleet": "demo"}')
is_live "$without_id"
eventually has_new_volumes 3 "$volumes"
eventually store_is_whole
[[ $(store_identity) != "$identity" ]] || fail "the wiped store has the old identity"
say "the store was rebuilt"

# The default policy prefers eu, so only the rebuilt record can lead to us.
same "a retry's server" "$(field "$(retried try_allocate stored)" gameServer)" "$(field "$match" gameServer)"
is_live "$match"
end_match "$match" "$without_id"
