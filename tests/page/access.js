// Who is shown what.

const assert = require("node:assert/strict");
const fs = require("node:fs");
const { LINK, MANIFEST, PAGE, SANDBOX, TOKEN, account, create, eventually, row, scenario, sees, texts } = require("./harness.js");

async function signIn(page, token) {
  await page.fill("#token", token);
  await page.keyboard.press("Enter");
}

/** Hidden elements count too. */
const assertNoData = async (page) => assert.doesNotMatch(await page.content(), /match-\d|eu-west|demo/);

scenario("without a good token it shows nothing", async (page) => {
  const stranger = account("stranger", "default");
  await page.goto(PAGE.slice(0, -1));
  await signIn(page, "wrong");
  await sees(page, "#refusal", "does not accept the bearer token");
  await signIn(page, await stranger);
  await sees(page, "#refusal", "roadstead-viewer");
  await page.goto(`${PAGE}#namespace=default`);
  await eventually(async () => assert.equal(await page.inputValue("#first-namespace"), "default"));
  await sees(page, "#refusal", "roadstead-viewer");
  assert.doesNotMatch(await page.textContent("#refusal"), /roadstead-allocator/);
  await assertNoData(page);

  await signIn(page, TOKEN);
  await row(page, "match-1").waitFor();
  await page.reload();
  await row(page, "match-1").waitFor();
  assert.equal(await page.inputValue("#namespace"), "default");

  await page.click("#sign-out");
  await page.locator("#token").waitFor();
  assert.equal(await page.evaluate(() => sessionStorage.length + localStorage.length + document.cookie.length), 0);
  for (const log of ["hub-0", "hub-1"]) {
    assert.ok(!fs.readFileSync(`${SANDBOX}/logs/${log}.log`, "utf8").includes(TOKEN));
  }
});

scenario("a new token sees nothing of the old one's, and a forbidden link leads on", async (page) => {
  await create("hub", "tenant", "AllocationPolicy", "default", { targets: [{ cluster: "us" }] });
  const tenant = await account("tenant", "tenant", "roadstead-viewer");
  await page.goto(`${LINK}&match=default/match-1`);
  await sees(page, ".story", "match-1");
  await row(page, "match-2").waitFor();

  // Not even while the hub has yet to answer the new token.
  await page.route(/\/status$/, (route) => route.abort());
  await page.goto(`${PAGE}#token=${tenant}`);
  await sees(page, "#notice", "The hub does not answer.");
  await assertNoData(page);
  await page.unroute(/\/status$/);

  await page.goto(`${PAGE}#match=default/match-1`);
  await sees(page, "#stories", /cannot be looked up.*roadstead-viewer/);
  await page.goto(`${PAGE}#namespace=default&match=match-1`);
  await sees(page, "#detour", /may not get.*"default".*roadstead-viewer/);
  await sees(page, "#members tr", "us-east");
  assert.deepEqual(await texts(page, "#namespace option"), ["All namespaces", "tenant"]);
  await assertNoData(page);

  await page.click("#other-token");
  await signIn(page, TOKEN);
  await sees(page, ".story", "match-1");
  assert.equal(await page.inputValue("#namespace"), "default");
});

scenario("the policy stops markup and outside requests that a later script might try", async (page, faults) => {
  await page.goto(PAGE);
  await assert.rejects(page.evaluate(() => (document.body.innerHTML = "<b>")), /TrustedHTML/);
  const breached = await page.evaluate((url) => new Promise((resolve) => {
    addEventListener("securitypolicyviolation", (event) => event.blockedURI.startsWith(url) && resolve(event.effectiveDirective));
    fetch(url, { mode: "no-cors" }).then(() => resolve("nothing"), () => {});
  }), MANIFEST.hubs[1]);
  assert.equal(breached, "connect-src");
  // The browser has logged both breaches.
  page.removeAllListeners("console");
  faults.length = 0;
});
