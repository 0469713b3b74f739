# shellcheck shell=bash
# Assertions and waiting.

# Only a failing check waits this long, in seconds.
PATIENCE=120

say() { printf '%4d s  %s\n' "$SECONDS" "$*"; }

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# same WHAT ACTUAL EXPECTED
same() {
  [[ $2 == "$3" ]] || fail "$1 is '$2', not '$3'"
}

# prints EXPECTED COMMAND...
prints() {
  local actual
  actual=$("${@:2}") || return
  same "the output of '${*:2}'" "$actual" "$1"
}

# eventually COMMAND...: repeats it until it succeeds. Bash ignores `set -e` in there, so a function
# of several commands must chain them.
eventually() {
  local deadline=$((SECONDS + PATIENCE)) output
  until output=$("$@" 2>&1); do
    ((SECONDS < deadline)) || fail "waited $PATIENCE s for '$*': $output"
    sleep 0.5
  done
}

# for_each "ITEM..." COMMAND...: runs it for all items at once, with the item as its last argument.
for_each() {
  local item job jobs=()
  for item in $1; do
    "${@:2}" "$item" &
    jobs+=($!)
  done
  for job in "${jobs[@]}"; do
    wait "$job"
  done
}
