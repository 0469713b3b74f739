// The hub's page in a browser, on the sandbox that the demo has left. `hack/page` runs this.

const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const fs = require("node:fs");
const { after, before, test } = require("node:test");
const { chromium } = require("playwright-core");

const { CHROMIUM, LINK, ROADSTEAD, SANDBOX, SCREENSHOTS } = process.env;
const [PAGE, TOKEN] = LINK.split("#token=");
const MARKUP = `<img src=x onerror="alert(1)"></td><script>alert(2)</script>&amp;`;
const DATA = /\/(status|activity)$/;

let browser;
before(async () => {
  // Playwright also turns off background networking and updates.
  browser = await chromium.launch({ executablePath: CHROMIUM, args: ["--disable-gpu", "--disable-quic"] });
});
after(() => browser.close());

const roadstead = (...args) => execFileSync(ROADSTEAD, args, { stdio: "pipe", env: { KUBECONFIG: `${SANDBOX}/hub.kubeconfig` } });

/** Every test fails on an exception, a breach of the policy, or a request that goes astray. */
function scenario(name, body, options = {}) {
  test(name, async () => {
    const context = await browser.newContext({ ignoreHTTPSErrors: true, viewport: { width: 1280, height: 900 }, ...options });
    const page = await context.newPage();
    const faults = [];
    page.on("pageerror", (error) => faults.push(error.stack));
    page.on("console", (line) => line.type() === "error" && !line.text().startsWith("Failed to load") && faults.push(line.text()));
    page.on("request", (request) => {
      const url = new URL(request.url());
      if (url.origin !== new URL(PAGE).origin || url.search || request.method() !== "GET") faults.push(`${request.method()} ${url.origin}${url.pathname}`);
    });
    try {
      await body(page);
    } finally {
      await page.screenshot({ path: `${SCREENSHOTS}/${name.replaceAll(/\W+/g, "-")}.png`, fullPage: true });
      await context.close();
      assert.deepEqual(faults, []);
    }
  });
}

const sees = (page, selector, hasText) => page.locator(selector, { hasText }).first().waitFor();
const texts = (page, selector) => page.locator(selector).allTextContents();

scenario("the link opens the federation and explains the failover", async (page) => {
  await page.goto(LINK);
  await sees(page, "#members tr", /eu\s*eu-west\s*Up/);
  await sees(page, "#members tr", /us\s*us-east\s*Up/);
  await sees(page, "#fleets tr", "demo");
  await sees(page, "#fleets td:nth-child(6)", /^[\d,]+$/);
  assert.equal(page.url(), PAGE, "the token has left the address bar");
  await sees(page, "#replica", new URL(PAGE).host);
  await sees(page, "#capacity .legend", /eu\d.*us\d/);
  for (const plot of ["capacity", "rate", "latency"]) {
    await page.locator(`#${plot} :is(.line, .dot)`).first().waitFor({ state: "attached" });
  }

  assert.deepEqual(await texts(page, ".decision td:nth-child(2)"), ["match-3", "match-2", "match-1"]);
  await page.fill("#search", "match-3");
  await page.click(".decision");
  await sees(page, ".detail li", /eu(is down|answers pings).*after us/);
});

scenario("it follows allocations and an outage as they happen", async (page) => {
  await page.goto(LINK);
  await sees(page, "#connection", "Live");
  roadstead("allocate", "--server", new URL(PAGE).origin, "--fleet", "demo", "--request-id", "live");
  assert.throws(() => roadstead("allocate", "--server", new URL(PAGE).origin, "--fleet", "absent", "--request-id", "lost"), /NOT_FOUND/);
  roadstead("sandbox", "cut", "us", "--dir", SANDBOX);
  try {
    await sees(page, ".decision", /live.*Allocated/);
    await page.getByText("Failed or rerouted").click();
    await sees(page, ".decision", /lost.*Not found.*eu: not found.*us: not found/);
    assert.ok(!(await texts(page, ".decision td:nth-child(2)")).includes("live"));
    await sees(page, "#members tr", /us-east\s*Down/);
    await sees(page, ".problem", "us is down");
    await sees(page, "#figures div", /^Ready servers\d+in 1 of 2 members/);
    await sees(page, "#fleets .closed", "us");
  } finally {
    roadstead("sandbox", "heal", "us", "--dir", SANDBOX);
  }

  await page.route(DATA, (route) => route.abort());
  await sees(page, "#notice", "The hub does not answer. This is how things stood at");
  await page.unroute(DATA);
  await sees(page, "#connection", "Live");
}, { colorScheme: "dark" });

scenario("without a good token it shows nothing", async (page) => {
  await page.goto(PAGE.slice(0, -1));
  const signIn = async (token) => {
    await page.fill("#token", token);
    await page.keyboard.press("Enter");
  };
  await signIn("wrong");
  await sees(page, "#refusal", "does not accept the bearer token");
  assert.deepEqual(await texts(page, "td"), []);

  await signIn(TOKEN);
  await sees(page, "#members tr", "eu-west");
  await page.selectOption("#namespace", "default");
  await page.reload();
  await sees(page, ".decision", "match-1");
  assert.equal(await page.inputValue("#namespace"), "default");
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), "it fits a phone");

  await page.click("#sign-out");
  await page.locator("#token").waitFor();
  assert.equal(await page.evaluate(() => sessionStorage.length + localStorage.length + document.cookie.length), 0);
  for (const log of ["hub-0", "hub-1"]) {
    assert.ok(!fs.readFileSync(`${SANDBOX}/logs/${log}.log`, "utf8").includes(TOKEN));
  }
}, { viewport: { width: 390, height: 800 } });

scenario("names that contain markup stay text", async (page) => {
  // The hub refuses such names.
  await page.goto(`${LINK}&namespace=${encodeURIComponent(MARKUP)}`);
  await sees(page, "#notice", /^Namespace: /);

  // So they are put into its real answers: in every string but times, and in members' keys.
  await page.route(DATA, async (route) => {
    const real = await (await route.fetch()).json();
    real.problems = [{ message: "message", nextStep: "step" }];
    real.ready &&= Object.fromEntries(Object.entries(real.ready).map(([member, counts]) => [member + MARKUP, counts]));
    const body = JSON.stringify(real, (key, value) => (typeof value === "string" && key !== "time" ? value + MARKUP : value));
    await route.fulfill({ body, contentType: "application/json" });
  });
  await page.goto(`${PAGE}#namespace=`);
  await page.locator(".decision").last().click();
  for (const place of ["#namespace", ".problem", "#capacity .legend", "#members", "#fleets", ".decision", ".detail", "#replica"]) {
    assert.ok((await texts(page, place))[0].includes(MARKUP), place);
  }
  // No estimate is "FRESH" now, and unknown is not zero.
  assert.match((await texts(page, "#figures dd"))[1], /^\?/);
  assert.equal(await page.locator("body :is(img, script)").count(), 1, "only the logo");
});

test("the policy stops markup and outside requests that a later script might try", async () => {
  const page = await browser.newPage({ ignoreHTTPSErrors: true });
  await page.goto(PAGE);
  await assert.rejects(page.evaluate(() => (document.body.innerHTML = "<b>")), /TrustedHTML/);
  const otherReplica = JSON.parse(fs.readFileSync(`${SANDBOX}/sandbox.json`)).hubs[1];
  const breached = await page.evaluate((url) => new Promise((resolve) => {
    addEventListener("securitypolicyviolation", (event) => event.blockedURI.startsWith(url) && resolve(event.effectiveDirective));
    fetch(url, { mode: "no-cors" }).then(() => resolve("nothing"), () => {});
  }), otherReplica);
  assert.equal(breached, "connect-src");
});
