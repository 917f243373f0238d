import { test as base, expect, type Locator, type Page } from "@playwright/test";
import type { RequestList } from "../src/api/records";
import { bareEngine, Tokenweir } from "./servers";

export const VIEWS = ["overview", "queue", "engines", "requests", "doctor", "alerts", "compare", "keys"];

const CONFIG = `
max_concurrency = 1
alerts.interval = "500ms"
tenants.heavy.weight = 3
dashboard.trace_url = "https://traces.example.com/{trace_id}"
dashboard.logs_url = "https://logs.example.com/?q={id}&tenant={tenant}"
`;

export const test = base.extend<{ gateway: Tokenweir }, { demo: Tokenweir }>({
  demo: [
    async ({ browser: _ }, use) => {
      const demo = new Tokenweir();
      await demo
        .start(["demo"])
        .then(use)
        .finally(() => demo.stop());
    },
    { scope: "worker", auto: true },
  ],
  gateway: async ({ browser: _ }, use) => {
    const [[upstream, engine], gateway] = [await bareEngine(), new Tokenweir()];
    await gateway
      .start(["serve", "--upstream", upstream, "--config", "config.toml"], CONFIG)
      .then(use)
      .finally(() => gateway.stop());
    engine.close().closeAllConnections();
  },
  // Every test fails on a script's error, a breach of the policy, or a request that leaves the admin port.
  page: async ({ page }, use) => {
    const faults: string[] = [];
    page.on("pageerror", (error) => faults.push(String(error)));
    page.on(
      "console",
      (message) => /Security Policy|Trusted/.test(message.text()) && faults.push(message.text()),
    );
    page.on(
      "request",
      (request) => new URL(request.url()).hostname === "127.0.0.1" || faults.push(request.url()),
    );
    await use(page);
    expect(faults).toEqual([]);
  },
});

export async function settled(page: Page): Promise<void> {
  await expect(page.getByRole("main")).toBeVisible();
  await expect(page.locator("[aria-busy=true]")).toHaveCount(0);
}

export function panel(page: Page, name: string): Locator {
  return page.getByRole("region", { name, exact: true });
}

export async function recorded(gateway: Tokenweir, count: number): Promise<void> {
  await expect.poll(async () => (await gateway.api<RequestList>("requests")).requests.length).toBe(count);
}

/** Changes the gateway's real answers, for states that take long to bring about. */
export async function amend<T>(page: Page, route: RegExp, change: (answer: T) => object): Promise<void> {
  await page.route(route, async (asked) => {
    const answer = await asked
      .fetch()
      .then((response) => response.json())
      .catch(() => null);
    await (answer ? asked.fulfill({ json: { ...answer, ...change(answer) } }) : asked.abort()).catch(
      () => {},
    );
  });
}

export function numbersIn(text: string): string[] {
  return (text.match(/\d+(?:[.,:]\d+)*/g) ?? []).sort();
}

const UNITS: Record<string, number> = { s: 1e3, min: 6e4, k: 1e3, M: 1e6, "%": 0.01 };

/** Reads a figure back without the page's own formatting code, and allows for its rounding. */
export function expectShown(text: string | undefined, value: number | null | undefined): void {
  const [, whole = "", decimals = "", unit = ""] = /([\d,]+)(?:\.(\d+))? ?([a-zM%]*)/.exec(text ?? "") ?? [];
  const scale = UNITS[unit] ?? 1;
  const shown = Number(`${whole.replaceAll(",", "") || Number.NaN}.${decimals}0`) * scale;
  const slack = Math.min(0.51 * scale * 10 ** -decimals.length, Math.max(0.05 * shown, 0.001));
  expect(Math.abs(shown - (value ?? Number.NaN)), `${text} for ${value}`).toBeLessThanOrEqual(slack);
}
