"""The hub's own cost, with members that answer from memory."""

import asyncio
from base64 import b64decode
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from chaos.sandbox import HUBS, Stuck, until

from . import load, usage
from .fleets import RESOURCES, resource
from .rig import ESTIMATOR_LABEL, NAMESPACE, SYSTEM, Rig

MEMBERS = "/apis/roadstead.dev/v1/memberclusters"
# The policy, the fleet, and the label of the members.
NAME = "memory"
# The hub looks for an estimator on this port.
PORT = 8443
CONNECTIONS = 4


async def hub(rig: Rig) -> None:
    """One hub replica, with agents that answer from memory."""
    replica, count = HUBS[0], rig.options.calls
    target = rig.hubs((replica,)) | {"connections": CONNECTIONS}
    request = {"fleet": NAME, "policy": NAME}
    for members in rig.options.members:
        async with stand_ins(rig, [f"{NAME}-{number}" for number in range(members)]):
            for _ in rig.runs():
                await rig.rest()
                before = usage.cpu_seconds(rig.sandbox.pid(replica))
                store = rig.store_pids()
                store_before = sum(map(usage.cpu_seconds, store))
                sent = (await rig.allocate(request, count, target=target)).flawless()
                # The claims that follow on the estimators' streams are part of the cost.
                await asyncio.sleep(0.6)
                spent = usage.cpu_seconds(rig.sandbox.pid(replica)) - before
                store_spent = sum(map(usage.cpu_seconds, store)) - store_before
                figures = {
                    "a second, for each core that the hub used": count / spent,
                    "a second, for each core that the store used": count / store_spent,
                    "a second, beside the load and the members": sent.per_second(),
                    "the hub's CPU ms for each": 1000 * spent / count,
                    "the store's CPU ms for each": 1000 * store_spent / count,
                    "members that served": len({call.cluster for call in sent.calls}),
                }
                rig.results.add(f"The hub alone, with {members} members", figures)


@asynccontextmanager
async def stand_ins(rig: Rig, names: list[str], ended: range = range(0)) -> AsyncIterator[None]:
    cluster = rig.hub_cluster
    node = await cluster.call("GET", "/api/v1/nodes/hub-node")
    # An address of this sandbox's own range that none of its clusters has.
    address = node["status"]["addresses"][0]["address"].rsplit(".", 2)[0] + ".250.1"
    ca = (await cluster.call("GET", f"{SYSTEM}/secrets/roadstead-ca"))["data"]
    job = {
        "listen": f"{address}:{PORT}",
        "names": names,
        "caCert": b64decode(ca["tls.crt"]).decode(),
        "caKey": b64decode(ca["tls.key"]).decode(),
        "namespace": NAMESPACE,
        "fleet": NAME,
        "ended": {"start": ended.start, "end": ended.stop},
    }
    process = await load.start({"members": job})
    assert process.stdin and process.stdout
    try:
        if not await process.stdout.readline():
            raise Stuck("the members did not start")
        targets = [{"clusterSelector": {"matchLabels": {"site": NAME}}}]
        policy = resource("AllocationPolicy", NAME, {"targets": targets})
        await cluster.call("POST", f"{RESOURCES}/allocationpolicies", policy)
        for name in names:
            await _register(rig, name, address)
        await rig.members_are_usable(names)
        yield
    finally:
        process.stdin.close()
        await process.wait()
        for name in names:
            await cluster.call("DELETE", f"{MEMBERS}/{name}")
            await cluster.call("DELETE", f"{SYSTEM}/pods/{name}")
        await _until_gone(rig)


async def _register(rig: Rig, name: str, address: str) -> None:
    """With no kubeconfig, the hub starts no estimator. A pod that never runs stands for one."""
    spec = {"kubeconfigSecretRef": {"name": "none"}, "endpoints": [f"{address}:{PORT}"]}
    member = resource("MemberCluster", name, spec)
    member["metadata"]["labels"] = {"site": NAME}
    # A rebuild of the store could not list this member's servers.
    member["metadata"]["annotations"] = {"roadstead.dev/skip-rebuild": "true"}
    await rig.hub_cluster.call("POST", MEMBERS, member)
    pod = {
        "metadata": {"name": name, "labels": {ESTIMATOR_LABEL: name}},
        "spec": {"schedulerName": "none", "containers": [{"name": "none", "image": "none"}]},
    }
    await rig.hub_cluster.call("POST", f"{SYSTEM}/pods", pod)
    status = {"podIP": address, "conditions": [{"type": "Ready", "status": "True"}]}
    await rig.hub_cluster.call("PATCH", f"{SYSTEM}/pods/{name}/status", {"status": status})


async def _until_gone(rig: Rig) -> None:
    async def look() -> bool | None:
        left = await rig.hub_cluster.call("GET", f"{MEMBERS}?labelSelector=site={NAME}")
        return not left["items"] or None

    await until("the members to go", look)
