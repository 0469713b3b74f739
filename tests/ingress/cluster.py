"""What the member needs beside the sandbox: endpoints, a gateway and fleets."""

import asyncio
import os
from contextlib import suppress

from chaos.sandbox import NAMESPACE, Cluster
from chaos.wire import BROKEN, Json

GATEWAY_API = "gateway.networking.k8s.io/v1"
NODE_KIND = "roadstead.dev/node"
PORT = 8080


def fleet(name: str, ingress: Json, buffer: int, most: int, is_real: bool) -> Json:
    # A game listens on the twin of its pod's loopback address.
    game = f'exec "$ROADSTEAD" demo-game --address "10.${{POD_IP#127.}}" --websocket-port {PORT}'
    server = {
        "sdk": "Agones" if is_real else "None",
        # A pause of a busy machine must not end a game that others' routes lead to.
        "health": {"disabled": True},
        "ports": [{"name": "web", "portPolicy": "None", "containerPort": PORT, "protocol": "TCP"}],
        "ingress": {"hosts": ["play.example.com"], **ingress},
        "template": {"spec": {
            "nodeSelector": {NODE_KIND: "process" if is_real else "simulated"},
            "containers": [{
                "name": "game",
                "image": "roadstead:sandbox",
                "command": ["sh", "-c", game],
                "env": [{"name": "ROADSTEAD", "value": os.environ["ROADSTEAD"]}],
            }],
        }},
    }
    spec = {"buffer": buffer, "maxReplicas": most, "template": {"spec": server}}
    return {"apiVersion": "roadstead.dev/v1", "kind": "Fleet", "metadata": {"name": name}, "spec": spec}


async def add_gateway(member: Cluster) -> None:
    def manifest(kind: str, spec: Json) -> Json:
        return {"apiVersion": GATEWAY_API, "kind": kind, "metadata": {"name": "traefik"}, "spec": spec}

    controller = {"controllerName": "traefik.io/gateway-controller"}
    await member.call("POST", f"/apis/{GATEWAY_API}/gatewayclasses", manifest("GatewayClass", controller))
    tls = {"certificateRefs": [{"name": "play-tls"}]}
    listener = {"name": "https", "protocol": "HTTPS", "port": 443, "tls": tls}
    gateway = manifest("Gateway", {"gatewayClassName": "traefik", "listeners": [listener]})
    await member.call("POST", f"/apis/{GATEWAY_API}/namespaces/{NAMESPACE}/gateways", gateway)


class Endpoints:
    """Stands in for the EndpointSlice controller, which would list the pods' loopback addresses.

    A hundred games would starve a small machine's API server. So a simulated server's endpoint is
    the first real game.
    """

    def __init__(self, member: Cluster) -> None:
        self._member = member
        self._services: dict[str, Json] = {}
        self._addresses: dict[str, str] = {}
        # For each server with a ready pod, the server whose game answers.
        self.games: dict[str, str] = {}
        self._published: set[str] = set()

    async def run(self) -> None:
        await asyncio.gather(self._follow("services"), self._follow("pods"))

    async def _follow(self, plural: str) -> None:
        path = f"/api/v1/namespaces/{NAMESPACE}/{plural}?watch=1&resourceVersion=0"
        # The API server ends a watch that falls behind. The next begins with all that exists.
        while True:
            with suppress(*BROKEN), self._member.endpoint.using(await self._member.endpoint.connect()) as watch:
                if await watch.ask("GET", path) == 200:
                    async for event in watch.lines():
                        if event["type"] in ("ADDED", "MODIFIED"):
                            await self._note(event["object"])
            await asyncio.sleep(0.2)

    async def _note(self, seen: Json) -> None:
        name, status = seen["metadata"]["name"], seen["status"]
        if seen["kind"] == "Service":
            self._services[name] = seen
        elif any((it["type"], it["status"]) == ("Ready", "True") for it in status.get("conditions", [])):
            if seen["spec"]["nodeSelector"][NODE_KIND] == "process":
                self._addresses[name] = "10." + status["podIP"].removeprefix("127.")
            self.games[name] = name if name in self._addresses else next(iter(self._addresses))
        if name in self._services and name in self.games and name not in self._published:
            self._published.add(name)
            await self._publish(self._services[name], self._addresses[self.games[name]])

    async def _publish(self, service: Json, address: str) -> None:
        name, uid = service["metadata"]["name"], service["metadata"]["uid"]
        owner = {"apiVersion": "v1", "kind": "Service", "name": name, "uid": uid, "controller": True}
        labels = {**service["metadata"]["labels"], "kubernetes.io/service-name": name}
        await self._member.call("POST", f"/apis/discovery.k8s.io/v1/namespaces/{NAMESPACE}/endpointslices", {
            "metadata": {"name": name, "labels": labels, "ownerReferences": [owner]},
            "addressType": "IPv4",
            "ports": [{"name": it["name"], "port": it["targetPort"]} for it in service["spec"]["ports"]],
            "endpoints": [{"addresses": [address], "conditions": {"ready": True}}],
        })
