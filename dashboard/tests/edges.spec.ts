// A gateway of its own for each test, in front of an engine that the test controls.

import { expect } from "@playwright/test";
import { recorded, settled, test, VIEWS } from "./fixtures";

test("empty, mistaken and disconnected states say what is happening", async ({ page, gateway }) => {
  const response = await page.goto(gateway.admin);
  expect(response?.headers()["content-security-policy"]).toMatch(/^default-src 'none'; script-src 'self';/);
  await expect(page.getByRole("region", { name: "Verdict" })).toContainText("No data");
  await expect(page.getByText("No request has come yet")).toBeVisible();
  for (const view of VIEWS) {
    await page.locator(`nav a[href*=${view}]`).click();
    await settled(page);
  }
  await page.goto(`${gateway.admin}/?view=requests&from=yesterday&id=nobody`);
  await expect(page.getByText("No request has this id")).toBeVisible();
  await expect(page.getByRole("alert").first()).toContainText("The gateway says");
  await gateway.stop();
  await expect(page.getByText("Disconnected from the gateway")).toBeVisible();
});

// Without an answer to the browser's prompt, a read would wait behind it.
test.use({ httpCredentials: { username: "any", password: "wrong" } });

test("a refused token is explained, and not tried again until the reader signs in", async ({
  page,
  gateway,
}) => {
  const token = "a-token-that-is-long-enough";
  await page.clock.install();
  await page.goto(gateway.admin);
  await settled(page);
  let refusals = 0;
  page.on("response", (response) => {
    if (response.status() === 401 && response.url().endsWith("/status")) refusals += 1;
  });
  gateway.reload(`access.read_token = "${token}"`);
  await expect(page.locator(".banner")).toContainText("Sign in with an admin token");
  await page.clock.runFor(30_000);

  await page.goto(gateway.admin.replace("//", `//any:${token}@`));
  await expect(page.getByRole("region", { name: "Verdict" })).toContainText("No data");
  await expect(page.getByRole("alert")).toHaveCount(0);
  expect(refusals).toBe(1);
});

test("a failed reload and an operator's change show on every view", async ({ page, gateway }) => {
  await page.goto(`${gateway.admin}/?view=alerts`);
  gateway.reload("max_concurency = 2");
  await expect(page.getByRole("alert")).toContainText(/not reloaded.*max_concurency/);
  gateway.run("control", "pause", "etl");
  await expect(page.getByRole("status")).toHaveText("Changed by operators: Tenant etl: paused = true");
});

test("a caller's text stays text, in the page and in links", async ({ page, gateway }) => {
  const [odd, trace] = ['<img src=x>&a="1"#{id}/..', "4bf92f3577b34da6a3ce929d0e0e4736"];
  const traceparent = `00-${trace}-00f067aa0ba902b7-01`;
  await gateway.chat(
    { "x-weir-tenant": odd, "x-request-id": odd, "x-weir-tags": "app=<b>x</b>", traceparent },
    "a",
    "__proto__",
  );
  await gateway.chat({ "x-weir-tenant": "constructor" });
  await recorded(gateway, 2);

  await page.goto(gateway.admin);
  await page.getByRole("region", { name: "Top tenants" }).getByRole("link", { name: odd }).click();
  expect(new URL(page.url()).searchParams.get("tenant")).toBe(odd);
  for (const id of [odd, trace]) {
    await page.getByRole("searchbox").fill(id);
    await page.keyboard.press("Enter");
    await expect(page.getByRole("heading", { name: `Request ${odd}` })).toBeVisible();
    await expect(page.getByRole("link", { name: "<b>x</b>" })).toBeVisible();
  }
  await expect(page.locator("main img")).toHaveCount(0);
  await expect(page.getByRole("link", { name: "Trace" })).toHaveAttribute(
    "href",
    `https://traces.example.com/${trace}`,
  );
  const logs = new URL((await page.getByRole("link", { name: "Logs" }).getAttribute("href")) ?? "");
  expect([...logs.searchParams]).toEqual([
    ["q", odd],
    ["tenant", odd],
  ]);
});

test("a filter holds in every view, and in a copied link", async ({ page, gateway, context }) => {
  for (const app of ["a", "b", "b"]) await gateway.chat({ "x-weir-tags": `app=${app}` });
  await recorded(gateway, 3);
  await context.grantPermissions(["clipboard-read", "clipboard-write"]);
  await page.goto(gateway.admin);
  await page.getByRole("button", { name: "Filter" }).click();
  await page.getByLabel("Dimension").selectOption("tag:app");
  await page.getByLabel("Value", { exact: true }).fill("b");
  await page.keyboard.press("Enter");
  await expect(page.getByText(/^Requests: 2, counted/)).toBeVisible();
  await page.getByRole("navigation").getByRole("link", { name: "Requests" }).click();
  await page.getByRole("button", { name: "Copy link" }).click();
  await expect(page.getByRole("button", { name: "Copied" })).toBeVisible();
  const link = await page.evaluate(() => navigator.clipboard.readText());
  expect([...new URL(link).searchParams.keys()].sort()).toEqual(["from", "tag:app", "to", "view"]);
  await page.goto(link);
  await expect(page.locator("tbody tr")).toHaveCount(2);
});

test("the queue shows who waits and for what, and a missing signal is no zero", async ({ page, gateway }) => {
  for (const tenant of ["heavy", "light"]) await gateway.chat({ "x-weir-tenant": tenant });
  await recorded(gateway, 2);
  for (const number of [1, 2, 3])
    gateway.chat({ "x-weir-tenant": "heavy" }, `hang ${number}`).catch(() => {});
  await page.goto(`${gateway.admin}/?view=queue`);
  const cells = (name: string) =>
    page.getByRole("region", { name }).getByRole("row", { name: "heavy" }).getByRole("cell");
  await expect(cells("Who waits")).toHaveText(["heavy", "standard", "2", /^~/, "", /s$/, "Concurrency cap"]);
  await expect(cells("Share against weight")).toHaveText(["heavy", "3", "", "50%", "75%"]);
  await page.getByRole("region", { name: "Waiting longest" }).getByRole("link").first().click();
  await expect(page.getByText("It is still in line, with 0 ahead")).toBeVisible();

  await page.getByRole("navigation").getByRole("link", { name: "Engines" }).click();
  await expect(page.getByRole("region", { name: "KV cache use" }).locator(".gap")).toHaveText("no signal");
  await expect(page.getByRole("cell", { name: "no signal" })).toHaveCount(7);
});

test("alerts, notes and requests that still wait are marked on the charts", async ({ page, gateway }) => {
  await gateway.chat({});
  for (let number = 0; number < 12; number++) gateway.chat({}, `hang ${number}`).catch(() => {});
  const [method, headers] = ["POST", { "content-type": "application/json" }];
  for (const text of ["a", "b", "c", "d", "e", "f"])
    await fetch(`${gateway.admin}/api/v1/events`, { method, headers, body: JSON.stringify({ text }) });
  await page.goto(gateway.admin);
  const chart = page.getByRole("region", { name: "Total time" });
  await expect(chart.locator(".mark.alert")).toHaveAttribute("title", /Growing queue · standard/);
  await expect(chart.locator(".mark.change").last()).toHaveAttribute("title", /Note · f/);
  await expect(chart.locator(".unfinished")).toBeVisible();
  await expect(page.locator(".flag.alert")).toContainText("Growing queue");
  await expect(page.locator(".flag")).toHaveCount(4);
  await page.getByRole("button", { name: "Show all" }).click();
  await expect(page.locator(".flag", { hasText: "Note" })).toHaveCount(6);

  await page.getByRole("navigation").getByRole("link", { name: "Alerts" }).click();
  const row = page.getByRole("region", { name: "Firing" }).getByRole("row", { name: "Growing queue" });
  await expect(row).toContainText("11 threshold 10");
});

test("unknown cached tokens are no zero, and a cost that rests on an estimate is marked", async ({
  page,
  gateway,
}) => {
  await gateway.chat({ "x-request-id": "one" });
  await recorded(gateway, 1);
  const cases = [
    [null, null, null, "–", /^~2/],
    [null, 0, "estimated", "~0", /^~2/],
    [4, null, "reported", "4", /^2/],
  ] as const;
  for (const [cached_tokens, estimated_cached_tokens, cost_source, cached, cost] of cases) {
    const figures = { cached_tokens, estimated_cached_tokens, cost: 2, cost_source };
    await page.route(/api\/v1\/(why|report)/, async (route) => {
      const answer = await (await route.fetch()).json();
      const groups = answer.groups?.map((group: object) => ({ ...group, ...figures }));
      await route.fulfill({ json: { ...answer, ...figures, groups } });
    });
    await page.goto(`${gateway.admin}/?view=requests&id=one`);
    await expect(page.locator("dt:text-is('Cached tokens') + dd")).toHaveText(cached);
    await expect(page.locator("dt:text-is('Cost') + dd")).toHaveText(cost);
    await page.goto(gateway.admin);
    await expect(page.getByRole("region", { name: "Top tenants" }).getByRole("cell").nth(4)).toHaveText(cost);
    await page.unrouteAll({ behavior: "ignoreErrors" });
  }
});
