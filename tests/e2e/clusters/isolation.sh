# shellcheck shell=bash
# Keeps a node from the machine's files, cgroups and kernel settings, and from the other nodes'.

# A kubelet removes the pod cgroups that it does not know, so each gets a tree of its own. They are
# listed for hack/e2e to remove.
enter_cgroups() {
  local controllers path hierarchy own setting
  while IFS=: read -r _ controllers path; do
    if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
      # In version 2, a cgroup that holds processes cannot pass controllers on.
      own=/sys/fs/cgroup/roadstead-e2e-$1
    else
      hierarchy=/sys/fs/cgroup/${controllers#name=}
      [[ -n $controllers && -d $hierarchy ]] || continue
      own=$hierarchy${path%/}/roadstead-e2e-$1
    fi
    mkdir "$own"
    echo "$own" >>"$E2E_DIR/cgroups"
    if [[ $controllers == cpuset ]]; then
      for setting in cpuset.cpus cpuset.mems; do
        cat "$own/../$setting" >"$own/$setting"
      done
    fi
    echo $$ >"$own/cgroup.procs"
  done <<<"$(</proc/self/cgroup)"
}

# Shows the node's own tree as the root.
mount_cgroups() {
  local controllers options
  if grep -q '^[1-9]' /proc/self/cgroup; then
    mount -t tmpfs tmpfs /sys/fs/cgroup
    while IFS=: read -r _ controllers _; do
      [[ -n $controllers ]] || continue
      options=$controllers
      [[ $controllers == name=* ]] && options=none,$controllers
      mkdir "/sys/fs/cgroup/${controllers#name=}"
      mount -t cgroup -o "$options" cgroup "/sys/fs/cgroup/${controllers#name=}"
    done </proc/self/cgroup
  else
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mkdir /sys/fs/cgroup/daemons
    echo $$ >/sys/fs/cgroup/daemons/cgroup.procs
    sed 's/\</+/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
  fi
}

# The kubelet sets these for the whole machine unless they have its values already, so it is shown
# plain files that do.
mask_kernel_settings() {
  local setting file
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp -p /run)
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
  done
}

# Run in the node's folder, inside its namespaces.
isolate() {
  hostname "$1"
  mount --make-rshared /
  mount -t tmpfs tmpfs /run
  mkdir lib log
  mount --bind lib /var/lib
  mount --bind log /var/log
  mount_cgroups
  mask_kernel_settings
  # This one belongs to the network namespace.
  echo 1 >/proc/sys/net/ipv4/ip_forward
}
