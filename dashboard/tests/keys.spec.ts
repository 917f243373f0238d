// The Keys view on the admin port, and the developers' page on the gateway port.

import { expect } from "@playwright/test";
import type { Keys } from "../src/api/accounts";
import { amend, panel, recorded, test } from "./fixtures";

const ODD = "a/<b>?#";

test("a key is made after a warning, shown once, used, changed and revoked", async ({
  page,
  gateway,
  context,
}) => {
  await context.grantPermissions(["clipboard-read", "clipboard-write"]);
  await page.goto(`${gateway.admin}/?view=keys`);
  await page.getByRole("button", { name: "New key" }).click();
  await page.getByLabel("Tenant", { exact: true }).fill("acme");
  await page.getByLabel("Name", { exact: true }).fill(ODD);
  await page.getByLabel("Budget (empty").fill("1000");
  await page.getByLabel("Renews each").selectOption("week");
  await expect(page.getByText("every caller needs one")).toBeVisible();
  await page.getByRole("button", { name: "Make the key" }).click();
  expect(await gateway.api<Keys>("keys")).toMatchObject({ requires_keys: false });
  // What is typed outlasts the live reads, each of which draws the page again.
  await page.waitForResponse(/status/);
  await page.getByLabel("Require a key").check();
  await page.getByRole("button", { name: "Make the key" }).click();

  await page.getByRole("figure", { name: "For Claude Code" }).getByRole("button").click();
  await expect(page.getByRole("button", { name: "Copied", exact: true })).toBeVisible();
  const lines = await page.evaluate(() => navigator.clipboard.readText());
  const key = /weir_\w+/.exec(lines)?.[0] ?? "";
  expect(lines).toBe(`export ANTHROPIC_BASE_URL=${gateway.url}\nexport ANTHROPIC_AUTH_TOKEN=${key}`);
  await page.getByRole("button", { name: "I have copied it" }).click();
  await expect(page.getByText(key)).toHaveCount(0);
  await gateway.chat({ authorization: `Bearer ${key}` });
  await recorded(gateway, 1);

  await page.getByRole("button", { name: "Edit" }).click();
  await page.getByLabel("Budget (empty").fill("50");
  await page.getByLabel("Expires").fill("2099-01-02T03:04");
  await page.getByRole("button", { name: "Save" }).click();
  const row = panel(page, "Keys").getByRole("row", { name: ODD });
  await expect(row).toContainText(/Active2099-01-02 03:04all10 of 50 tokens a week40 left/);
  await panel(page, "Statement").getByRole("button", { name: "Key" }).click();
  await expect(panel(page, "Statement").getByRole("cell")).toHaveText([
    "acme",
    ODD,
    "1",
    "7",
    "~0",
    "3",
    "–",
    "1",
  ]);

  await amend(page, /keys\/acme/, () => ({ warning: "Redis is away" }));
  await page.getByRole("button", { name: "Revoke" }).click();
  expect((await gateway.api<Keys>("keys")).keys).toHaveLength(1);
  await page.getByRole("button", { name: "Revoke it" }).click();
  await expect(page.getByRole("alert")).toContainText("Redis is away");
  await page.getByLabel("Show revoked").check();
  await expect(row).toContainText("Revoked");

  await row.getByRole("link", { name: ODD }).click();
  await page.locator("a.whole-row").click();
  await expect(page.locator("dt:text-is('Key') + dd")).toHaveText(ODD);
  await expect(page.locator("dt:text-is('Model asked for') + dd")).toHaveText("m");
});

test("a read-only token sees a tenant's budget and its alert, and is told why it cannot revoke", async ({
  page,
  gateway,
}) => {
  const token = "a-token-that-is-long-enough";
  const key = await gateway.makeKey({ tenant: "acme", name: "ann" });
  await gateway.chat({ authorization: `Bearer ${key}` });
  gateway.reload(
    `alerts.interval = "500ms"\naccess.read_token = "${token}"\ntenants.acme.budget = { tokens = 10, per = "day" }`,
  );
  await expect.poll(async () => (await fetch(`${gateway.admin}/api/v1/keys`)).status).toBe(401);
  await page.setExtraHTTPHeaders({ authorization: `Bearer ${token}` });
  await page.goto(`${gateway.admin}/?view=alerts`);
  await expect(page.getByRole("row", { name: "Budget running out" })).toContainText("acme");
  await page.getByRole("link", { name: "Budget running out" }).click();
  await expect(panel(page, "Tenants' budgets")).toContainText("10 of 10 tokens a daySpent");
  await page.getByRole("button", { name: "Revoke" }).click();
  await page.getByRole("button", { name: "Revoke it" }).click();
  await expect(page.getByRole("alert")).toContainText("this token may only read");
});

test("one key of 10,000 can be found", async ({ page, gateway }) => {
  await gateway.makeKey({ tenant: "acme", name: "ann" });
  await amend<Keys>(page, /keys\?/, ({ keys: [key] }) => ({
    keys: Array.from({ length: 10_000 }, (_, number) => ({ ...key, name: `dev-${number}` })),
  }));
  await page.goto(`${gateway.admin}/?view=keys`);
  await expect(page.getByText("The first 25 of 10,000")).toBeVisible();
  await page.getByLabel("Find a key").fill("ACME 9876");
  await expect(panel(page, "Keys").locator("tbody tr")).toHaveText([/dev-9876/]);
});

test("a developer sees their own usage and requests, and their key is in no URL", async ({
  page,
  gateway,
}) => {
  const urls: string[] = [];
  page.on("request", (request) => urls.push(request.url()));
  await page.goto(`${gateway.url}/weir`);
  await expect(page.getByText("This gateway has no keys")).toBeVisible();

  const key = await gateway.makeKey({ tenant: "acme", name: "ann", budget: { tokens: 100, per: "day" } });
  const other = await gateway.makeKey({ tenant: "acme", name: "bob" });
  await gateway.chat({ authorization: `Bearer ${key}`, "x-request-id": ODD });
  await gateway.chat({ authorization: `Bearer ${other}`, "x-request-id": "bobs" });
  await recorded(gateway, 2);
  await page.reload();
  const enter = async (label: string, text: string) => {
    await page.getByLabel(label).fill(text);
    await page.keyboard.press("Enter");
  };
  await enter("Your key", "wrong");
  await expect(page.getByRole("alert")).toContainText("refused this key");
  await enter("Your key", ` ${key} `);
  await expect(page.locator(".totals dd")).toHaveText(["1", "7", "~0", "3", "–", "1"]);
  await page.reload();
  await expect(panel(page, "Budgets")).toContainText(/90 left.*Renews \d{4}-/);
  await expect(panel(page, "Model names that work").getByRole("listitem")).toHaveText(["m"]);
  await page.getByRole("button", { name: "Slowest" }).click();
  await page.locator(".whole-row").click();
  await expect(panel(page, "Where the time goes")).toBeVisible();
  await enter("Request or trace id", "bobs");
  await expect(page.getByText("This key has no request with this id")).toBeVisible();
  await enter("Request or trace id", ODD);
  await expect(panel(page, "Request")).toContainText("Complete");

  await page.setViewportSize({ width: 375, height: 700 });
  await page.getByRole("button", { name: "中文" }).click();
  await expect(panel(page, "时间花在哪里")).toBeVisible();
  expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBeLessThanOrEqual(375);
  expect(urls.join() + (await page.evaluate(() => JSON.stringify(localStorage)))).not.toContain(key);
  await page.getByRole("button", { name: "清除密钥" }).click();
  expect(await page.evaluate(() => sessionStorage.length)).toBe(0);
});
