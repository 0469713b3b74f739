// Answers that a sandbox gives seldom or never, put in place of the hub's own.

const assert = require("node:assert/strict");
const { LINK, PHONE, assertNothingIsCutOff, lists, row, scenario, sees, texts } = require("./harness.js");

const MARKUP = `<img src=x onerror="alert(1)"></td><script>alert(2)</script>&amp;${"x".repeat(63)}`;
const LIST = /\/matches\?/;
const ONE = /\/matches\/[^/]+$/;

/** Passes the hub's real answers through `change`. */
const rewrite = (page, pattern, change) => page.route(pattern, async (route) => {
  // The test may end while a call is under way.
  const real = await route.fetch().then((it) => it.json()).catch(() => undefined);
  if (real) await route.fulfill({ body: change(real), contentType: "application/json" });
});

scenario("names that are long or contain markup stay text, and fit a phone", async (page) => {
  // The hub refuses such names.
  await page.goto(`${LINK}&namespace=${encodeURIComponent(MARKUP)}`);
  await sees(page, "#detour", /^Namespace: /);

  // So they are put into every string but those that the page computes with, and into members' keys.
  const computed = /^(namespaces?|requestId|state|call|duration|estimateAge|health|outcome|\w*[tT]ime|\d+)$/;
  await rewrite(page, /\/(status|activity|matches\?.*|matches\/.*)$/, (real) => {
    real.problems = [{ message: "message", nextStep: "step" }];
    real.ready &&= Object.fromEntries(Object.entries(real.ready).map(([member, counts]) => [member + MARKUP, counts]));
    Object.assign(real, { logTail: "log", annotations: { [MARKUP]: "value" } });
    return JSON.stringify(real, (key, value) => (typeof value === "string" && !computed.test(key) ? value + MARKUP : value));
  });
  await page.goto(`${LINK}&namespace=default&match=match-2`);
  for (const place of [".problem", "#capacity .legend", "#members", "#fleets", "#fleet", ".match", ".summary", ".story li", ".story pre", "#replica"]) {
    await sees(page, place, MARKUP);
  }
  // No estimate is "FRESH" now, and unknown is not zero.
  assert.match((await texts(page, "#figures dd"))[1], /^\?/);
  assert.equal(await page.locator("body :is(img, script)").count(), 1, "only the logo");
  await assertNothingIsCutOff(page);
}, PHONE);

scenario("each kind of decision is told as it was", async (page) => {
  const served = (...order) => ({ policy: "default", order, attempts: [{ cluster: "us", call: "allocate", outcome: "OK" }] });
  const member = (cluster, reason, rank) => ({ cluster, reason, rank, message: "is there", priority: 1 });
  const cases = [
    ["round-the-first", served(member("us", "READY", 2), member("eu", "DOWN", 1)), /Rerouted.*past eu \(down\)/],
    ["spilled", served(member("us", "READY", 2), member("eu", "LOOKS_EMPTY", 1)), /Rerouted.*past eu \(looks empty\)/],
    ["second-is-down", served(member("us", "READY", 1), member("eu", "DOWN", 2)), /^(?!.*rerouted)/i],
    ["only-us-has-it", served(member("us", "READY", 2), member("eu", "NO_SUCH_FLEET", 1)), /^(?!.*rerouted)/i],
    ["retried", { ...served(), retry: true }, /^(?!.*Order under).*This was a retry/],
    ["adopted", undefined, /learnt of it from its member/],
  ];
  const matches = cases.map(([requestId, decision]) =>
    ({ requestId, decision, namespace: "default", state: "ALLOCATED", cluster: "us", gameServer: "demo-1", startTime: "2026-01-01T00:00:00Z" }));
  // The first page is empty, and yet is not the last.
  await page.route(LIST, (route) => route.fulfill({ json: route.request().url().includes("pageToken=on") ? { matches } : { nextPageToken: "on" } }));
  await page.route(ONE, (route) => route.fulfill({ json: matches.find((it) => route.request().url().endsWith(it.requestId)) }));
  await page.goto(`${LINK}&namespace=default`);
  for (const [id, , told] of cases) {
    await row(page, id).click();
    assert.match(await page.textContent(".story"), told, id);
  }
  await page.selectOption("#outcome", { label: "Failed or rerouted" });
  await lists(page, ["round-the-first", "spilled"]);
});

scenario("many namespaces and endless pages cost a bounded number of calls", async (page) => {
  const namespaces = Array.from({ length: 40 }, (_, at) => `tenant-${at}`);
  await rewrite(page, /\/activity$/, (real) => JSON.stringify({ ...real, namespaces, busyNamespaces: ["tenant-30"] }));
  const listed = new Set();
  await page.route(LIST, (route) => {
    const { pathname, searchParams } = new URL(route.request().url());
    listed.add(`${pathname} ${searchParams.get("pageToken")}`);
    return route.fulfill({ json: { nextPageToken: `${searchParams.get("pageToken")}+` } });
  });
  const last = { requestId: "far", namespace: "tenant-39", state: "HELD", cluster: "us", startTime: "2026-01-01T00:00:00Z" };
  await page.route(ONE, (route) => route.fulfill(route.request().url().includes(last.namespace) ? { json: last } : { status: 404, json: {} }));
  await page.goto(`${LINK}&match=far`);
  await sees(page, ".story", /farHeld.*tenant-39/);
  await sees(page, "#matches", "Older ones may fit");
  await sees(page, "#matches-note", "8 of 40 namespaces");
  assert.equal(listed.size, 8 * 3);
  assert.ok(listed.has("/v1/namespaces/tenant-30/matches null"));
});

scenario("a rollout shows its two revisions side by side, and fits a phone", async (page) => {
  const revision = (name, failed, ended) => ({ name, failed, ended, ready: 2, allocated: 1 });
  const revisions = [{ ...revision("arena-new", 3, 4), failing: true }, { ...revision("arena-old", 1, 50), stable: true }];
  const rollouts = [{ namespace: "default", fleet: "arena", phase: "RolledBack", message: MARKUP, revisions }];
  await rewrite(page, /\/status$/, (real) => JSON.stringify({ ...real, rollouts }));
  await page.goto(`${LINK}&namespace=default`);
  await sees(page, "#rollouts", MARKUP);
  const [, phase, tried, stable] = await texts(page, "#rollouts td");
  assert.match(phase, /^Rolled back/);
  assert.match(tried, /arena-new\s*Failing\s*3 of 4 matches failed \(75\.0%\)/);
  assert.match(stable, /arena-old\s*1 of 50 matches failed \(2\.0%\)/);
  await assertNothingIsCutOff(page);
}, PHONE);
