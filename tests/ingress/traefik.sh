#!/usr/bin/env bash
# traefik.sh ADDRESS FOLDER NAMESPACE [FLAG...]: serves the class traefik of KUBECONFIG's cluster at
# ADDRESS:443, with Traefik's default timings. The Secret play-tls has a certificate for
# play.example.com and its subdomains, which is also left in FOLDER/proxy.crt.
set -euo pipefail
address=$1 folder=$2 namespace=$3

openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 -subj /CN=proxy \
  -addext 'subjectAltName=DNS:play.example.com,DNS:*.play.example.com' \
  -addext 'keyUsage=digitalSignature,keyCertSign' \
  -keyout "$folder/proxy.key" -out "$folder/proxy.crt"
kubectl --namespace "$namespace" create secret tls play-tls --dry-run=client -o yaml \
  --key "$folder/proxy.key" --cert "$folder/proxy.crt" | kubectl apply -f -
kubectl apply -f - <<YAML
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata: {name: traefik}
spec: {controller: traefik.io/ingress-controller}
YAML
exec traefik --global.checkNewVersion=false --global.sendAnonymousUsage=false --log.level=INFO \
  --entryPoints.websecure.address="$address:443" --entryPoints.websecure.http.tls \
  --providers.kubernetesIngress.ingressEndpoint.hostname=play.example.com "${@:4}"
