# shellcheck shell=bash
# Sourced by the scripts that need development tools.

# need PROGRAM PACKAGE: puts PROGRAM on PATH, from conda-forge if the machine lacks it.
need() {
  local program=$1 package=$2 installer
  command -v "$program" >/dev/null && return
  local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/roadstead/tools/${package/=/-}
  if [[ ! -e $prefix/installed ]]; then
    if ! installer=$(type -P micromamba || type -P mamba || type -P conda); then
      echo "error: install $program, or micromamba so that this script can" >&2
      return 1
    fi
    echo "Installing $package into $prefix" >&2
    rm -rf "$prefix"
    "$installer" create --yes --quiet --override-channels --channel conda-forge \
      --prefix "$prefix" "$package" >&2
    touch "$prefix/installed"
  fi
  export PATH=$PATH:$prefix/bin
}
