# shellcheck shell=bash
# An eviction of a live match is refused. A drain moves everything else off its node, and finishes
# once the match ends.

pods_on() {
  kubectl --context eu get pods --all-namespaces --field-selector "spec.nodeName=$1" \
    -o 'jsonpath={.items[*].metadata.name}'
}

await_member eu
match=$(allocate drained only-eu)
server=$(field "$match" gameServer)
node=$(field "$match" nodeName)

eviction="{\"apiVersion\": \"policy/v1\", \"kind\": \"Eviction\", \"metadata\": {\"name\": \"$server\"}}"
if answer=$(kubectl --context eu create --raw "/api/v1/namespaces/games/pods/$server/eviction" \
  -f - <<<"$eviction" 2>&1); then
  fail "the eviction of a live match was accepted"
fi
[[ $answer == *"disruption budget"* ]] || fail "the eviction failed for another reason: $answer"
say "the eviction was refused"

# The sidecar has an emptyDir, and without the flag kubectl would not begin.
kubectl --context eu drain "$node" --delete-emptydir-data --timeout 240s &>"$E2E_DIR/logs/drain.log" &
drain=$!
eventually prints "$server" pods_on "$node"
kill -0 "$drain" || fail "the drain ended before the match: $(<"$E2E_DIR/logs/drain.log")"
is_live "$match"
say "only the match is left on $node"

await_member eu
elsewhere=$(allocate elsewhere only-eu)
[[ $(field "$elsewhere" nodeName) != "$node" ]] || fail "a new match went to the drained node"
is_live "$elsewhere"

end_match "$match"
wait "$drain" || fail "the drain failed: $(<"$E2E_DIR/logs/drain.log")"
say "the drain finished"
kubectl --context eu uncordon "$node"
end_match "$elsewhere"
