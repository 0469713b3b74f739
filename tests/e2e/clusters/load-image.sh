# shellcheck shell=bash
# load-image.sh ARCHIVE: does what a registry would, and takes the CLI from the same image.

archive=$1
name=$(tar -xOf "$archive" index.json | jq -r '.manifests[0].annotations["io.containerd.image.name"]')
layer=$(tar -xOf "$archive" manifest.json | jq -r '.[0].Layers[0]')
tar -xOf "$archive" "$layer" |
  tar -xz --directory "$E2E_DIR/bin" --strip-components 4 ./usr/local/bin/roadstead
version=$(roadstead --version)

load_on() {
  local images=(ctr --address "$(containerd_of "$1")" --namespace k8s.io images)
  "${images[@]}" import "$archive"
  "${images[@]}" tag --force "$name" "$REGISTRY/roadstead:${version##* }" "$REGISTRY/roadstead:next"
}

for_each "${NODES[*]}" load_on >"$E2E_DIR/logs/images.log"
