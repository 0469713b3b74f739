// Finding matches, and reading what became of them.

const assert = require("node:assert/strict");
const fs = require("node:fs");
const { setTimeout: sleep } = require("node:timers/promises");
const {
  LINK, MANIFEST, PAGE, PHONE, SANDBOX, TOKEN,
  account, allocate, assertNothingIsCutOff, create, eventually, kubectl, lists, roadstead, row, scenario, sees, texts,
} = require("./harness.js");

/** A fleet whose game needs no SDK. */
const fleet = (size, script) => ({
  buffer: size,
  maxReplicas: size,
  template: { spec: { sdk: "None", ports: [{ name: "game", containerPort: 7654 }], template: { spec: {
    containers: [{ name: "game", image: "unused", command: ["sh", "-c", script] }],
  } } } },
});

scenario("it tells how each match ended, and filters by fleet, member and outcome", async (page) => {
  const trigger = `${SANDBOX}/crash-now`;
  await Promise.all([
    create("hub", "endings", "AllocationPolicy", "default", { targets: [{ cluster: "eu" }, { cluster: "us" }] }),
    create("eu", "endings", "Fleet", "fragile", fleet(1, `until rm ${trigger} 2>/dev/null; do sleep 0.2; done; echo 'panic: <b>no map</b>'; exit 3`)),
    create("us", "endings", "Fleet", "steady", fleet(3, "exec sleep 600")),
  ]);
  await Promise.all([["eu", "fragile", 1], ["us", "steady", 3]].map(([member, name, ready]) =>
    kubectl("--context", member, "-n", "endings", "wait", `fleet/${name}`, `--for=jsonpath={.status.ready}=${ready}`, "--timeout=60s")));
  const place = (...args) => roadstead("allocate", "-n", "endings", "--wait", "--request-id", ...args);
  await place("crashes", "--fleet", "fragile");
  await place("plays", "--fleet", "steady");
  await place("is-released", "--fleet", "steady");
  await place("is-forgotten", "--fleet", "steady", "--hold-for", "2s");

  await page.goto(`${LINK}&namespace=endings&match=crashes`);
  await sees(page, ".story", /Allocated.*got fragile-\S+ in eu.*It is being played/);
  fs.writeFileSync(trigger, "");
  await roadstead("release", "-n", "endings", "is-released");
  await sees(page, ".story", /Crashed.*It ended at.*Exit code3.*roadstead-log-reader/);
  assert.ok(!(await page.content()).includes("no map"), "a viewer may not read logs");
  await sees(page, ".match", /is-released.*Released/);
  await sees(page, ".match", /is-forgotten.*Hold expired/);
  await sees(page, ".match", /crashes.*Crashed/);
  assert.deepEqual(await texts(page, ".match:has(.good) [data-label=Request]"), ["plays"], "only a live match is green");

  for (const [filter, value, ids] of [
    ["#fleet", "steady", ["is-forgotten", "is-released", "plays"]],
    ["#outcome", "HOLD_EXPIRED", ["is-forgotten"]],
    ["#outcome", "ALLOCATED", ["plays"]],
    ["#fleet", "", ["plays"]],
    ["#member", "eu", []],
    ["#outcome", "", ["crashes"]],
  ]) {
    await page.selectOption(filter, value);
    await lists(page, ids);
  }
  await page.reload();
  await lists(page, ["crashes"]);

  const link = await page.locator(".story a").evaluate((it) => it.href);
  assert.equal(link, `${PAGE}#match=endings/crashes`);
  await page.goto(`${link}&token=${await account("developer", "endings", "roadstead-log-reader")}`);
  await sees(page, ".story pre", "panic: <b>no map</b>");
  for (const width of [390, 910, 1210]) {
    await page.setViewportSize({ width, height: 900 });
    await eventually(() => assertNothingIsCutOff(page));
  }
});

scenario("either replica has every request, however many came after it", async (page) => {
  const ids = Array.from({ length: 60 }, (_, at) => `request-${at}`);
  for (const [at, requestId] of ids.entries()) {
    assert.match((await allocate(at % 2, "crowd", { requestId, fleet: "demo" })).message, /AllocationPolicy default/);
    // A replica records only 20 such refusals a second.
    await sleep(30);
  }
  ids.reverse();
  for (const hub of MANIFEST.hubs) {
    await page.goto(`${hub}/ui/#token=${TOKEN}&namespace=crowd`);
    await sees(page, "#replica", new URL(hub).host);
    await sees(page, "#rate h2", "at all replicas");
    await eventually(async () => {
      const { points } = await (await page.waitForResponse(/\/activity$/)).json();
      assert.equal(points.reduce((total, point) => total + point.failed, 0), ids.length);
    });
    await lists(page, ids.slice(0, 50));
  }
  await page.click("#older");
  await lists(page, ids.slice(50));
  await page.click("#newer");
  await lists(page, ids.slice(0, 50));

  await page.goto(LINK);
  await page.fill("#search", "request-0");
  await sees(page, ".story", /request-0Refused: no policy.*does not exist/);
  await page.fill("#search", "never-was");
  await sees(page, "#stories", "No match has the id never-was");
  await page.fill("#search", "no such id!");
  await sees(page, "#stories .notice", /cannot be looked up.*letters, digits/);
});

scenario("a refresh keeps a selection and a click, and neither stops a refresh", async (page) => {
  const request = (requestId) => allocate(0, "clicks", { requestId, fleet: "demo" });
  const selection = () => page.evaluate(() => String(getSelection()).trim());
  await request("first");
  await page.goto(`${LINK}&namespace=clicks`);
  await row(page, "first").getByText("first").selectText();
  await request("second");
  await lists(page, ["second", "first"]);
  assert.equal(await selection(), "first");

  await page.getByText("Refused in the last minute").selectText();
  const figures = await page.textContent("#figures");
  await request("third");
  await eventually(async () => assert.notEqual(await page.textContent("#figures"), figures));
  assert.equal(await selection(), "Refused in the last minute");

  await lists(page, ["third", "second", "first"]);
  await row(page, "second").hover();
  await page.mouse.down();
  await request("fourth");
  await lists(page, ["fourth", "third", "second", "first"]);
  await page.mouse.up();
  assert.deepEqual(await texts(page, ".story h3"), ["second"]);

  await row(page, "first").locator("button").focus();
  await request("fifth");
  await row(page, "fifth").waitFor();
  await page.keyboard.press("Enter");
  assert.deepEqual(await texts(page, ".story h3"), ["first"]);
  await page.click(".story .close");
  assert.equal(page.url(), `${PAGE}#namespace=clicks`);
});

scenario("the demo's link shows the federation, and explains the failover", async (page) => {
  assert.ok(!MANIFEST.hubs.includes(new URL(PAGE).origin), "it leads to the balancer");
  await page.goto(LINK);
  await sees(page, "#members tr", /eu\s*eu-west\s*Up/);
  await sees(page, "#members tr", /us\s*us-east\s*Up/);
  await sees(page, "#fleets [data-label=Fits]", /^[\d,]+$/);
  assert.equal(page.url(), PAGE, "the token has left the address bar");
  await sees(page, "#capacity .legend", /eu\d.*us\d/);
  for (const plot of ["capacity", "rate", "latency"]) {
    await page.locator(`#${plot} :is(.line, .dot)`).first().waitFor({ state: "attached" });
  }

  await page.selectOption("#namespace", "default");
  await lists(page, ["match-3", "match-2", "match-1"]);
  // The demo repeated this request at the other replica.
  await row(page, "match-1").click();
  await sees(page, ".story", /got demo-\S+ in eu.*Order under the policy defaulteu /);
  await page.selectOption("#outcome", { label: "Failed or rerouted" });
  await lists(page, ["match-3", "match-2"]);
  await row(page, "match-2").click();
  await sees(page, ".story", /match-2.*rerouted past eu.*eu allocate.*us allocate OK/);
});

scenario("nothing is cut off on a phone", async (page) => {
  await page.goto(PAGE);
  await page.locator("#token").waitFor();
  await assertNothingIsCutOff(page);
  await page.goto(`${LINK}&namespace=default`);
  await row(page, "match-2").tap();
  await sees(page, ".story", "Order under the policy");
  await assertNothingIsCutOff(page);
}, { ...PHONE, hasTouch: true });
