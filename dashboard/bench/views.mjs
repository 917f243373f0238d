// What each view costs to load: `node bench/views.mjs ADMIN_URL GATEWAY_PID QUERY...`, on Linux.
// CPU times stand beside the clock's, since they hold on a busy machine too.

import { readFileSync } from "node:fs";
import { launch } from "./browser.mjs";

const VIEWS = ["overview", "queue", "engines", "requests", "doctor", "alerts", "compare"];
const RUNS = Number(process.env.RUNS ?? 3);
const MS_PER_TICK = 10;
const [admin, pid, ...queries] = process.argv.slice(2);

function gatewayCpuMs() {
  const [user, system] = readFileSync(`/proc/${pid}/stat`, "utf8").split(") ")[1].split(" ").slice(11, 13);
  return (Number(user) + Number(system)) * MS_PER_TICK;
}

/** From the navigation until nothing on the page is loading, in a new tab with an empty cache. */
async function load(browser, url) {
  const page = await browser.newPage();
  const session = await page.context().newCDPSession(page);
  await session.send("Performance.enable", { timeDomain: "threadTicks" });
  const before = gatewayCpuMs();
  await page.goto(url, { waitUntil: "commit" });
  const isLoaded = () =>
    document.querySelector("main") && !document.querySelector("[aria-busy=true]") && performance.now();
  const clock = await (await page.waitForFunction(isLoaded, null, { timeout: 120_000 })).jsonValue();
  const gateway = gatewayCpuMs() - before;
  const { metrics } = await session.send("Performance.getMetrics");
  const errors = await page.getByRole("alert").allInnerTexts();
  await page.close();
  return { clock, gateway, browser: 1e3 * metrics.find(({ name }) => name === "TaskDuration").value, errors };
}

const browser = await launch();
for (const query of queries) {
  for (const view of query.includes("view=") ? [""] : VIEWS) {
    const runs = [];
    while (runs.length < RUNS) runs.push(await load(browser, `${admin}/?${view && `view=${view}&`}${query}`));
    const median = (name) => Math.round(runs.map((run) => run[name]).sort((a, b) => a - b)[RUNS >> 1]);
    const times = `${median("clock")} ms; CPU: gateway ${median("gateway")} ms, page ${median("browser")} ms`;
    console.log(`${query} ${view}: ${times}`, ...runs[0].errors);
  }
}
await browser.close();
