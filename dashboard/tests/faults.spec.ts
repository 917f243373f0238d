// What an operator on call must not be misled about.

import { expect } from "@playwright/test";
import type { Alerts } from "../src/api/insight";
import type { Engines, Status } from "../src/api/live";
import { amend, panel, recorded, settled, test } from "./fixtures";
import { bareEngine, Tokenweir } from "./servers";

test("a filter chooses whose times are shown, and the causes come from all traffic", async ({
  page,
  gateway,
}) => {
  await gateway.chat({ "x-weir-tenant": "light" });
  for (const number of [1, 2, 3, 4, 5])
    gateway.chat({ "x-weir-tenant": "heavy" }, `hang ${number}`).catch(() => {});
  await expect.poll(async () => (await gateway.api<{ status: string }>("doctor")).status).toBe("findings");
  await amend(page, /doctor\?.*tenant=/, () => ({ status: "healthy", findings: [] }));
  await page.goto(`${gateway.admin}/?tenant=light`);
  await expect(page.locator(".layers li:nth-child(2) b").first()).toHaveText("4");
  await expect(panel(page, "Verdict")).toContainText("In all traffic");

  await page.getByRole("navigation").getByRole("link", { name: "Queue" }).click();
  await expect(panel(page, "What holds the line")).toContainText(
    /4 waiting, because.*1 running.*Raise max_concurrency/,
  );
  await expect(panel(page, "Who waits")).toContainText("heavy");
  await expect(panel(page, "Waiting longest").locator("tbody tr")).toHaveCount(4);
  await expect(page.getByText("Nothing matches")).toHaveCount(0);
});

test("a long queue has bounded rows, with the chosen tenant's first", async ({ page, gateway }) => {
  const line = { class: "standard", queued: 2, tokens: 9, waited_ms: 1, held_by: "slots" };
  const queues = Array.from({ length: 100 }, (_, number) => ({ ...line, tenant: `t${number}` }));
  await amend<Status>(page, /status/, () => ({ queued: 230, queues }));
  await page.goto(`${gateway.admin}/?view=queue&tenant=t99`);
  const rows = panel(page, "Who waits").locator("tbody tr");
  await expect(rows).toHaveCount(15);
  await expect(rows.first()).toContainText("t99");
  await expect(panel(page, "Who waits")).toContainText(/The first 15 of 100.*30 more wait/);
  await expect(panel(page, "Waiting longest")).toContainText("230 waiting");
});

test("Enter in the split field compares once, and the page goes on", async ({ page, gateway }) => {
  await page.goto(`${gateway.admin}/?view=compare`);
  const steps = await page.evaluate(() => history.length);
  const minuteAgo = new Date(Date.now() + 8 * 3.6e6 - 6e4).toISOString().slice(0, 16);
  await page.getByLabel("or split it at").fill(minuteAgo);
  await page.getByLabel("or split it at").press("Enter");
  await expect(page).toHaveURL(/at=/);
  await settled(page);
  expect(await page.evaluate(() => history.length)).toBe(steps + 1);
  await page.getByRole("navigation").getByRole("link", { name: "Queue" }).click();
  await expect(panel(page, "Who waits")).toBeVisible();
});

test("a view that throws says so, and the others still work", async ({ context, gateway }) => {
  // A page of its own, since the usual one fails on any error.
  const page = await context.newPage();
  const errors: string[] = [];
  page.on("pageerror", (error) => errors.push(error.message));
  await amend(page, /v1\/engines/, () => ({ engines: null }));
  await page.goto(`${gateway.admin}/?view=engines`);
  await expect(page.getByRole("alert")).toContainText("This view failed");
  await page.getByRole("navigation").getByRole("link", { name: "Queue" }).click();
  await expect(panel(page, "Who waits")).toBeVisible();
  expect(errors.join()).not.toContain("Illegal invocation");
});

test("a first start says what to do, until a request comes", async ({ page, gateway }) => {
  await page.goto(gateway.admin);
  await expect(panel(page, "No request has come yet")).toContainText(
    /curl \S+\/v1\/chat\/completions.*"model":"m"/,
  );
  await gateway.chat({});
  await expect(panel(page, "Top tenants")).toBeVisible();
});

test("an unknown engine wait is no zero, and slowed decoding has its blame", async ({ page, gateway }) => {
  await gateway.chat({ "x-request-id": "one" });
  await recorded(gateway, 1);
  await page.goto(gateway.admin);
  await expect(panel(page, "Top tenants")).toBeVisible();
  await expect(page.locator(".layers li:nth-child(3) b").last()).toHaveText("–");

  const decode_blame = [{ tenant: "etl", share: 0.8, requests: 3, mean_prompt_tokens: 9000 }];
  await amend(page, /v1\/why/, () => ({ engine_wait_known: false, decode_lost_ms: 2000, decode_blame }));
  await amend(page, /v1\/report/, () => ({ slowed_by: [{ tenant: "etl", waited_ms: 2000 }] }));
  await page.goto(`${gateway.admin}/?view=requests&id=one`);
  await expect(page.locator(".waterfall li", { hasText: "Engine queue" })).toHaveText("Engine queueunknown–");
  await expect(page.locator(".story")).toContainText("Its wait inside the engine is unknown");
  await expect(panel(page, "Who slowed its decoding")).toContainText("~2 s lostetl80%");
  await page.goto(gateway.admin);
  await expect(panel(page, "Top tenants").getByRole("row", { name: "etl" })).toContainText("~2 s");
});

test("a dead engine's last figures are not shown as live", async ({ page }) => {
  const [upstream, engine] = await bareEngine("vllm:num_requests_running 7\nvllm:num_requests_waiting 0\n");
  const gateway = new Tokenweir();
  try {
    await gateway.start(["serve", "--upstream", upstream]);
    await page.goto(`${gateway.admin}/?view=engines`);
    const running = panel(page, "Engines").locator("td[data-label=Running]");
    await expect(running).toHaveText("7");
    engine.close().closeAllConnections();
    await expect(running).toHaveText("was 7");
    await expect(panel(page, "Engines")).toContainText(/Down.*Last read/);
  } finally {
    engine.close().closeAllConnections();
    await gateway.stop();
  }
});

test("an engine that fails every request is not healthy, and alerts that are held back show", async ({
  page,
  gateway,
}) => {
  await gateway.chat({});
  await amend<Engines>(page, /v1\/engines/, ({ engines }) => ({
    engines: engines.map((engine) => ({ ...engine, failing: true })),
  }));
  const alert = { id: "a", rule: "http_errors", severity: "critical", started_at: new Date(), link: "" };
  await amend<Alerts>(page, /v1\/alerts/, () => ({
    held_back: [{ ...alert, held_back_by: "backend_lost" }],
  }));
  await page.goto(gateway.admin);
  await page.getByText("1 down or failing").click();
  await expect(panel(page, "Engines")).toContainText("Failing every request");
  await expect(panel(page, "Engines")).not.toContainText("Healthy");
  await page.getByRole("navigation").getByRole("link", { name: "Alerts" }).click();
  await expect(panel(page, "Held back")).toContainText(/HTTP errors.*Held back by: Backend lost/);
});

test("a frozen gateway looks frozen within 5 s, and live again when it thaws", async ({ page, gateway }) => {
  await page.clock.install();
  await page.goto(`${gateway.admin}/?view=queue`);
  await expect(page.locator(".pulse")).toBeVisible();
  // The page's own clock is stepped, so that a busy machine cannot fail this.
  await page.clock.pauseAt(Date.now() + 60_000);
  gateway.signal("SIGSTOP");
  // An answer that was already on its way must land first.
  await page.waitForTimeout(500);
  await page.clock.runFor(5000);
  await expect(page.getByRole("alert")).toContainText("has not answered since");
  await expect(page.locator("main[data-stale]")).toBeVisible();
  await expect(page.locator(".pulse")).toHaveCount(0);
  gateway.signal("SIGCONT");
  await page.clock.resume();
  await expect(page.locator(".pulse")).toBeVisible();
});
