// Makes calls through an official Node SDK, and prints every attempt that it made, as a JSON list for each call.
// Usage: node sdk_attempts.mjs openai|anthropic URL MAX_RETRIES... < BODY

import { json } from "node:stream/consumers";
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";

const [sdk, url, ...maxRetries] = process.argv.slice(2);
const body = await json(process.stdin);
const calls = [];

async function watchedFetch(input, options) {
  const sent = performance.now() / 1000;
  const response = await fetch(input, options);
  const answered = performance.now() / 1000;
  calls
    .at(-1)
    .push({ sent, answered, status: response.status, headers: Object.fromEntries(response.headers) });
  return response;
}

const settings = { apiKey: "-", fetch: watchedFetch };
const api =
  sdk === "openai"
    ? new OpenAI({ ...settings, baseURL: `${url}/v1` }).chat.completions
    : new Anthropic({ ...settings, baseURL: url }).messages;

for (const retries of maxRetries) {
  calls.push([]);
  try {
    await api.create(body, { maxRetries: Number(retries) });
  } catch (error) {
    if (error.status === undefined) throw error;
  }
}
console.log(JSON.stringify(calls));
