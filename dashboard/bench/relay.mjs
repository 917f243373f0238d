// What an open dashboard costs the relay: `node bench/relay.mjs ADMIN_URL GATEWAY_URL QUERY`, before a fast `sim-engine`.
// Chromium only shows which reads the page makes. They are then replayed, as from a browser on another machine.

import { Agent, request } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { launch } from "./browser.mjs";

const PAIRS = 10;
/** The page's shortest pause between readings of history. */
const WINDOW_MS = 5000;
const REST_MS = 4;
const BODY = JSON.stringify({ model: "sim", max_tokens: 1, messages: [{ role: "user", content: "hello" }] });
const [admin, gateway, query] = process.argv.slice(2);

async function readsOfThePage() {
  const [browser, reads] = [await launch(), new Set()];
  const page = await browser.newPage();
  page.on("request", (each) => each.url().includes("/api/") && reads.add(each.url()));
  await page.goto(`${admin}/?${query}`, { waitUntil: "networkidle" });
  await browser.close();
  return [...reads];
}

const agent = new Agent({ keepAlive: true });

function exchange(url, method, body) {
  return new Promise((resolve, reject) => {
    const answered = (response) =>
      response.statusCode === 200 ? response.resume().on("end", resolve) : reject(response.statusCode);
    request(url, { method, agent }, answered).on("error", reject).end(body);
  });
}

async function latenciesBeside(reads) {
  const reading = Promise.all(reads.map((url) => exchange(url, "GET")));
  const [end, times] = [performance.now() + WINDOW_MS, []];
  while (performance.now() < end) {
    const start = performance.now();
    await exchange(`${gateway}/v1/chat/completions`, "POST", BODY);
    times.push(performance.now() - start);
    await sleep(REST_MS);
  }
  await reading;
  return times;
}

const reads = await readsOfThePage();
const times = { closed: [], open: [] };
for (let pair = 0; pair < PAIRS; pair++) {
  times.closed.push(...(await latenciesBeside([])));
  times.open.push(...(await latenciesBeside(reads)));
}
for (const [state, all] of Object.entries(times)) {
  all.sort((a, b) => a - b);
  const ranks = [50, 99, 99.9].map(
    (rank) => `p${rank} ${all[Math.ceil((rank / 100) * all.length) - 1].toFixed(2)} ms`,
  );
  console.log(`${state}: ${all.length} requests, ${ranks.join(", ")}`);
}
agent.destroy();
