// @ts-check
// Makes every stable and beta call of the Node.js SDK. Its server must have the counter `rooms`
// (1 of 10) and the list `players` (test0 to test2, of 100), as that of `sidecar --local` does.

const assert = require("node:assert/strict");
const { EventEmitter, once } = require("node:events");
const AgonesSDK = require("@google-cloud/agones-sdk");

/** @typedef {{status: {state: string}, objectMeta: Record<string, any>}} Server */

/**
 * @param {AgonesSDK} sdk
 * @returns {(state: string) => Promise<void>} Waits until the watch shows a state.
 */
function watch(sdk) {
  const changes = new EventEmitter();
  /** @type {string | undefined} */
  let current;
  sdk.watchGameServer(
    (/** @type {Server} */ server) => {
      current = server.status.state;
      changes.emit("change");
    },
    (/** @type {Error} */ error) => console.error(error.message),
  );
  return async (state) => {
    while (current !== state) await once(changes, "change");
  };
}

/** @param {AgonesSDK} sdk @returns {Promise<void>} */
async function metadata(sdk) {
  await sdk.setLabel("mode", "duel");
  await sdk.setAnnotation("note", "two words");
  await assert.rejects(sdk.setLabel("mode", "two words"), { code: 3 });
  const { objectMeta, status } = await sdk.getGameServer();
  assert.equal(new Map(objectMeta.labelsMap).get("agones.dev/sdk-mode"), "duel");
  assert.equal(new Map(objectMeta.annotationsMap).get("agones.dev/sdk-note"), "two words");
  assert.ok(objectMeta.uid && objectMeta.creationTimestamp > 0 && status.portsList[0].port > 0);
  assert.deepEqual(status.countersMap, [["rooms", { count: 1, capacity: 10 }]]);
  assert.equal(new Map(status.listsMap).get("players").capacity, 100);
}

/** @param {AgonesSDK} sdk @returns {Promise<void>} */
async function counters({ beta }) {
  await beta.incrementCounter("rooms", 9);
  await assert.rejects(beta.incrementCounter("rooms", 1), /out of range/);
  await beta.decrementCounter("rooms", 10);
  assert.equal(await beta.getCounterCount("rooms"), 0);
  await beta.setCounterCount("rooms", 10);
  await beta.setCounterCapacity("rooms", 1);
  assert.equal(await beta.getCounterCount("rooms"), 1);
  assert.equal(await beta.getCounterCapacity("rooms"), 1);
  await assert.rejects(beta.getCounterCount("unknown"), /not found/);
}

/** @param {AgonesSDK} sdk @returns {Promise<void>} */
async function lists({ beta }) {
  await beta.appendListValue("players", "a");
  await assert.rejects(beta.appendListValue("players", "a"), /already exists/);
  await beta.deleteListValue("players", "test0");
  assert.ok(await beta.listContains("players", "a"));
  assert.equal(await beta.getListLength("players"), 3);
  await beta.setListCapacity("players", 2);
  assert.equal(await beta.getListCapacity("players"), 2);
  assert.deepEqual(await beta.getListValues("players"), ["test1", "test2"]);
}

/** @returns {Promise<void>} */
async function main() {
  const sdk = new AgonesSDK();
  await sdk.connect();
  const until = watch(sdk);
  const state = async () => (await sdk.getGameServer()).status.state;
  sdk.health();
  await sdk.ready();
  await until("Ready");
  await sdk.reserve(2);
  assert.equal(await state(), "Reserved");
  await until("Reserved");
  await until("Ready");
  await sdk.allocate();
  assert.equal(await state(), "Allocated");
  await metadata(sdk);
  await counters(sdk);
  await lists(sdk);
  await sdk.shutdown();
  await until("Shutdown");
  console.log("played a match");
  process.exit(0);
}

// It stays 1 if the watch ends with the match unfinished.
process.exitCode = 1;
main();
