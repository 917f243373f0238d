// The demo's incident, as an operator would follow it. Each figure on the page is checked against the API.

import { expect } from "@playwright/test";
import type { Comparison, Diagnosis, Plan } from "../src/api/insight";
import type { Report, RequestList, Why } from "../src/api/records";
import { expectShown, numbersIn, panel, settled, test, VIEWS } from "./fixtures";
import type { Tokenweir } from "./servers";

/** The query of the link that the demo prints, once no request of its range is still running. */
async function incident(demo: Tokenweir): Promise<string> {
  await expect.poll(() => demo.printed, { timeout: 480_000 }).toContain("Ctrl-C stops it");
  const query = /\/\?(from=\S+)/.exec(demo.printed)?.[1] ?? "";
  const end = Date.parse(new URLSearchParams(query).get("to") ?? "");
  await expect(async () => {
    const open = (await demo.api<RequestList>("open")).requests;
    expect(open.filter((record) => Date.parse(record.arrived_at) < end)).toEqual([]);
    expect(await demo.api("status")).toMatchObject({ ledger: { backlog: 0 } });
  }).toPass();
  return query;
}

test("the overview's figures are the API's", async ({ page, demo }) => {
  const range = await incident(demo);
  await page.goto(`${demo.admin}/?${range}`);
  await settled(page);
  const report = await demo.api<Report>(`report?${range}&by=tenant`);
  const diagnosis = await demo.api<Diagnosis>(`doctor?${range}`);
  expect(diagnosis.status).toBe("findings");
  await expect(panel(page, "Verdict").getByRole("heading")).toHaveText(diagnosis.verdict);
  const layer = ["arrivals", "our_queue", "engine_queue", "running_batch"].indexOf(
    diagnosis.findings[0]?.layer ?? "",
  );
  await expect(page.locator(".layers li").nth(layer)).toContainText("At fault");
  expectShown(
    await page.locator(".layers li:nth-child(2) b").last().innerText(),
    report.phases_ms.queue?.p95,
  );

  const [name, , caused, slowed, tokens, cost, requests] = await panel(page, "Top tenants")
    .getByRole("cell")
    .allInnerTexts();
  const etl = report.groups.find((group) => group.key.tenant === "etl");
  expect(name).toBe("etl");
  expectShown(caused, report.waited_behind.find(({ tenant }) => tenant === "etl")?.waited_ms);
  expectShown(slowed, report.slowed_by?.find(({ tenant }) => tenant === "etl")?.waited_ms);
  expectShown(tokens, etl && etl.prompt_tokens + etl.output_tokens);
  expectShown(cost, etl?.cost);
  expectShown(requests, etl?.requests);

  // Smoothing leaves the peak as it was.
  const peak = () => panel(page, "Total time").locator(".legend b").last().innerText();
  const asked = page.waitForRequest(/by=time/);
  await page.goto(`${demo.admin}/?${range}&smooth=1`);
  const steps = await demo.api<Report>((await asked).url().split("/api/v1/")[1] ?? "");
  expectShown(await peak(), Math.max(...steps.groups.map((group) => group.total_ms?.p99 ?? 0)));
});

test("a drag, a row and a name lead from the spike to the tenant at fault", async ({ page, demo }) => {
  await page.goto(`${demo.admin}/?${await incident(demo)}`);
  await settled(page);
  const box = await panel(page, "Total time").getByRole("slider").boundingBox();
  if (!box) throw new Error("the chart is not shown");
  await page.mouse.move(box.x + 0.02 * box.width, box.y + 50);
  await page.mouse.down();
  await page.mouse.move(box.x + 0.7 * box.width, box.y + 50, { steps: 3 });
  await expect(page.locator(".cursor")).toHaveCount(await page.getByRole("slider").count());
  await page.mouse.up();

  await expect(page).toHaveURL(/view=requests/);
  await settled(page);
  const query = new URL(page.url()).searchParams;
  const [slowest] = (
    await demo.api<RequestList>(`requests?from=${query.get("from")}&to=${query.get("to")}&order=slowest`)
  ).requests;
  await page.locator("tbody tr").first().click();
  const why = await demo.api<Why>(`why/${slowest?.uid}`);
  await expect(page.getByRole("heading", { name: `Request ${why.id}` })).toBeVisible();
  const phases = panel(page, "Where the time goes").getByRole("listitem");
  expectShown(
    await phases.filter({ hasText: "Decode" }).locator(".number").first().innerText(),
    why.decode_ms,
  );
  const blame = panel(page, "Who it waited behind");
  expectShown(await blame.locator("b").first().innerText(), why.blame[0]?.share);

  await blame.getByRole("link").first().click();
  await expect(page).toHaveURL(/tenant=etl/);
  await expect(panel(page, "Top tenants").getByRole("cell").first()).toHaveText("etl");
});

test("the keyboard alone reaches a step's requests", async ({ page, demo }) => {
  await page.goto(`${demo.admin}/?${await incident(demo)}`);
  await panel(page, "Total time").getByRole("slider").focus();
  for (const key of ["Home", "Shift+ArrowRight", "Shift+ArrowRight", "Shift+ArrowRight", "Enter"])
    await page.keyboard.press(key);
  await page.locator("tbody a.whole-row").first().press("Enter");
  await expect(panel(page, "Where the time goes")).toBeVisible();
  await page.keyboard.press("Escape");
  await expect(panel(page, "Where the time goes")).toBeHidden();
});

test("the doctor's evidence links to a request, and compare shows the API's figures", async ({
  page,
  demo,
}) => {
  const range = await incident(demo);
  const [finding] = (await demo.api<Diagnosis>(`doctor?${range}`)).findings;
  await page.goto(`${demo.admin}/?view=doctor&${range}`);
  await page.getByRole("link", { name: "Example 1" }).first().click();
  await expect(page.getByRole("heading", { name: `Request ${finding?.examples[0]}` })).toBeVisible();

  const [first] = (await demo.api<RequestList>(`requests?${range}&tenant=etl&order=oldest&limit=1`)).requests;
  const around = `${range}&at=${first?.arrived_at}`;
  const { workload } = await demo.api<Comparison>(`compare?${around}`);
  await page.goto(`${demo.admin}/?view=compare&${around}`);
  await expect(panel(page, "Verdict")).toContainText(
    workload.matches ? "workloads match" : "workloads differ",
  );
  const [, before, after] = await page
    .getByRole("row", { name: "Mean prompt tokens" })
    .getByRole("cell")
    .allInnerTexts();
  const check = workload.checks.find(({ name }) => name === "mean_prompt_tokens");
  expectShown(before, check?.before);
  expectShown(after, check?.after);
});

test("the Chinese findings have every number of the English", async ({ page, demo }) => {
  await page.goto(`${demo.admin}/?view=doctor&${await incident(demo)}`);
  await settled(page);
  const texts = page.locator(".finding :is(h2, .points li)");
  const english = await texts.allInnerTexts();
  expect(english.length).toBeGreaterThan(2);
  await page.getByRole("button", { name: "中文" }).click();
  await expect(panel(page, "结论")).toBeVisible();
  const chinese = await texts.allInnerTexts();
  expect(chinese.map(numbersIn)).toEqual(english.map(numbersIn));
  expect(chinese.filter((text) => english.includes(text))).toEqual([]);
});

test("every view fits a phone, in Chinese and in the dark", async ({ page, demo }) => {
  await page.setViewportSize({ width: 375, height: 700 });
  await page.goto(`${demo.admin}/?${await incident(demo)}`);
  await page.getByRole("button", { name: "Dark theme" }).click();
  await page.getByRole("button", { name: "中文" }).click();
  await page.reload();
  await expect(page.locator("html")).toHaveAttribute("data-theme", "dark");
  await expect(panel(page, "结论").getByRole("heading")).toContainText("副本");
  for (const view of VIEWS) {
    await page.locator(`nav a[href*=${view}]`).click();
    await settled(page);
    expect(await page.evaluate(() => document.documentElement.scrollWidth), view).toBeLessThanOrEqual(375);
  }
});

test("the doctor's remedies and the count of replicas are the API's", async ({ page, demo }) => {
  const range = await incident(demo);
  const answered = page.waitForResponse(/v1\/remedies/, { timeout: 120_000 });
  await page.goto(`${demo.admin}/?view=doctor&${range}`);
  const { advice }: Diagnosis = await (await answered).json();
  await expect(panel(page, "What would help")).toContainText(
    advice?.remedies[0]?.text ?? advice?.declined ?? "No setting that was tried helps",
  );

  const planned = page.waitForResponse(/v1\/replicas/, { timeout: 120_000 });
  await page.getByRole("button", { name: "2×" }).click();
  const { sizing, fit }: Plan = await (await planned).json();
  await expect(panel(page, "How many replicas?")).toContainText(
    sizing ? `This range had ${fit.replicas}` : (fit.faults[0] ?? "a fault"),
  );
});
