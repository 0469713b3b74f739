// The page while a member, a replica or the store is lost. Each of these runs alone.

const assert = require("node:assert/strict");
const { LINK, MANIFEST, allocate, eventually, roadstead, row, sandbox, scenario, sees } = require("./harness.js");

scenario("it follows the quick start's outage as it happens", async (page) => {
  await page.goto(`${LINK}&namespace=default`);
  await sees(page, "#connection", "Live");
  await sandbox("cut", "eu");
  try {
    await sees(page, "#members tr", /eu-west\s*Down/);
    await sees(page, ".problem", "eu is down");
    await sees(page, "#figures div", /^Ready servers\d+in 1 of 2 members/);
    await sees(page, "#fleets .closed", "eu");
    for (const hub of MANIFEST.hubs) {
      await eventually(async () => assert.match(await roadstead("explain", "--server", hub, "--fleet", "demo"), /is down/));
    }
    await roadstead("allocate", "--fleet", "demo", "--request-id", "match-82");
    await sees(page, ".match", /match-82.*AllocatedReroutedeu: downus/);
    await row(page, "match-82").click();
    await sees(page, ".story", /rerouted past eu \(down\).*Attemptsus allocate OK/);
  } finally {
    await sandbox("heal", "eu");
  }
}, { colorScheme: "dark" });

scenario("it outlives its replica, and says so when the store is down", async (page) => {
  const replicaOfPage = async () => {
    const footer = await page.textContent("#replica");
    return MANIFEST.hubs.findIndex((hub) => footer.includes(new URL(hub).host));
  };
  await page.goto(`${LINK}&namespace=default`);
  await row(page, "match-82").waitFor();
  const first = await replicaOfPage();
  const second = 1 - first;
  await allocate(first, "default", { fleet: "absent" });
  await sees(page, "#figures div", "Refused in the last minute1by all replicas");
  const area = () => page.locator("#capacity .area").first().evaluate((it) => it.points.length);
  const drawn = await area();

  // The page ends up at a replica that has only just started, and so has no past of its own.
  await sandbox("stop", `hub-${second}`, "--kill");
  await sandbox("start", `hub-${second}`);
  await sandbox("stop", `hub-${first}`, "--kill");
  await eventually(async () => assert.equal(await replicaOfPage(), second));
  assert.ok((await area()) >= drawn, "the history of Ready servers is still there");
  await sees(page, "#figures div", "Refused in the last minute1by all replicas");
  await row(page, "match-82").waitFor();

  await sandbox("stop", "store-0", "--kill");
  await sees(page, "#figures div", "Refused in the last minute0by one replica only");
  await sees(page, "#rate h2", "at one replica only");
  await sees(page, "#matches-notice", "The matches cannot be listed");
  await sees(page, "#connection", "Live");

  await page.route(/\/status$/, (route) => route.abort());
  await sees(page, "#notice", "The hub does not answer. This is how things stood at");
  await page.unroute(/\/status$/);
  await sandbox("start", "store-0");
  await sees(page, "#figures div", /Refused in the last minute\dby all replicas/);
  await page.locator("#matches-notice").waitFor({ state: "hidden" });
  await sees(page, "#connection", "Live");
});
