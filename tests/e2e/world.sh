# shellcheck shell=bash
# The world is one network, mount and PID namespace that holds the nodes and the steps. It has no
# link to the machine's network, and ending its first process ends everything in it.

# The process is named by its id and its network namespace, since an id can be used again.
world_is_up() {
  local namespace
  [[ -O $E2E_DIR && -f $E2E_DIR/world ]] || return
  read -r world_pid namespace <"$E2E_DIR/world"
  [[ $(readlink "/proc/$world_pid/ns/net") == "$namespace" ]] &&
    grep -qsz '^roadstead-e2e$' "/proc/$world_pid/cmdline"
}

# start_world KEEP: unless KEEP is set, the world ends with this script, even on SIGKILL.
start_world() {
  local tether=(setpriv --pdeathsig KILL) parent
  [[ -n $1 ]] && tether=(setsid)
  mkdir -m 700 "$E2E_DIR"
  mkdir "$E2E_DIR"/{logs,bin}
  touch "$E2E_DIR/cgroups"
  echo "$PATH" >"$E2E_DIR/path"
  # shellcheck disable=SC2016 # The inner shell expands it.
  "${tether[@]}" unshare --net --mount --pid --fork --kill-child --mount-proc bash -c \
    'mount -t tmpfs tmpfs /run && touch "$1" && { sleep infinity & wait; }' \
    roadstead-e2e "$E2E_DIR/started" </dev/null &>"$E2E_DIR/logs/world.log" &
  parent=$!
  disown
  until [[ -e $E2E_DIR/started ]]; do
    kill -0 "$parent" 2>/dev/null || fail "cannot make namespaces: $(<"$E2E_DIR/logs/world.log")"
    sleep 0.05
  done
  world_pid=$(pgrep --parent "$parent")
  echo "$world_pid $(readlink "/proc/$world_pid/ns/net")" >"$E2E_DIR/world"
}

# The environment starts empty, so that no proxy or kubeconfig of the user's comes along.
in_world() {
  nsenter --target "$world_pid" --net --mount --pid --wd env -i \
    PATH="$E2E_DIR/bin:$(<"$E2E_DIR/path")" HOME="$E2E_DIR" E2E_DIR="$E2E_DIR" \
    KUBECONFIG="$E2E_DIR/kubeconfig" "$@"
}

remove_world() {
  local cgroup
  [[ -e $E2E_DIR ]] || return 0
  [[ -O $E2E_DIR && -f $E2E_DIR/cgroups ]] || fail "$E2E_DIR exists, and hack/e2e did not make it"
  if world_is_up; then
    kill -KILL "$world_pid"
  fi
  while read -r cgroup; do
    # A cgroup is busy until its last process has gone.
    for _ in {1..300}; do
      [[ -d $cgroup ]] || break
      find "$cgroup" -depth -type d -delete 2>/dev/null || sleep 0.1
    done
    [[ ! -d $cgroup ]] || fail "cannot remove $cgroup; try hack/e2e --down"
  done <"$E2E_DIR/cgroups"
  rm -rf --one-file-system "$E2E_DIR"
}
