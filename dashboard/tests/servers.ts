// Starts the real binary, and a stand-in for an engine, on loopback.

import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer, type Server } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { text } from "node:stream/consumers";
import { expect } from "@playwright/test";

const TARGET = process.env.CARGO_TARGET_DIR ?? "target";
const BINARY = resolve(
  import.meta.dirname,
  "../..",
  process.env.TOKENWEIR_TEST_BINARY ?? join(TARGET, "debug/tokenweir"),
);

async function listen(server: Server): Promise<string> {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return `127.0.0.1:${(server.address() as AddressInfo).port}`;
}

/** It has no metrics but those given, and never answers a request that says "hang". */
export async function bareEngine(metrics?: string): Promise<[string, Server]> {
  const server = createServer(async (request, response) => {
    if ((await text(request).catch(() => "hang")).includes("hang")) return;
    if (metrics && request.url === "/metrics") return void response.end(metrics);
    const answer = {
      choices: [{ message: { content: "a" }, finish_reason: "stop" }],
      usage: { prompt_tokens: 7, completion_tokens: 3 },
    };
    const body = { "/health": {}, "/v1/models": { data: [{ id: "m" }] }, "/v1/chat/completions": answer }[
      request.url ?? ""
    ];
    response.writeHead(body ? 200 : 404, { "content-type": "application/json" }).end(JSON.stringify(body));
  });
  return [`http://${await listen(server)}`, server];
}

export class Tokenweir {
  printed = "";
  url = "";
  admin = "";
  private folder = mkdtempSync(join(tmpdir(), "tokenweir-dashboard-"));
  private child?: ChildProcess;

  async start(command: string[], config = ""): Promise<this> {
    const holders = [createServer(), createServer()];
    const [url = "", admin = ""] = await Promise.all(holders.map(listen));
    await Promise.all(holders.map((holder) => once(holder.close(), "close")));
    [this.url, this.admin] = [`http://${url}`, `http://${admin}`];
    writeFileSync(join(this.folder, "config.toml"), config);
    this.child = spawn(BINARY, [...command, "--listen", url, "--admin", admin], { cwd: this.folder });
    for (const stream of [this.child.stdout, this.child.stderr]) {
      stream?.on("data", (piece) => {
        this.printed += piece;
      });
    }
    const state = () =>
      fetch(`${this.admin}/readyz`).then(
        (answer) => answer.text(),
        () => this.printed,
      );
    await expect.poll(state).toBe("ready\n");
    return this;
  }

  reload(config: string): void {
    writeFileSync(join(this.folder, "config.toml"), config);
    this.child?.kill("SIGHUP");
  }

  signal(name: NodeJS.Signals): void {
    this.child?.kill(name);
  }

  async makeKey(terms: object): Promise<string> {
    const [method, headers] = ["POST", { "content-type": "application/json" }];
    const response = await fetch(`${this.admin}/api/v1/keys`, {
      method,
      headers,
      body: JSON.stringify(terms),
    });
    expect(response.status).toBe(200);
    return (await response.json()).key;
  }

  run(...command: string[]): void {
    execFileSync(BINARY, [...command, "--admin", this.admin]);
  }

  async api<T>(path: string): Promise<T> {
    const response = await fetch(`${this.admin}/api/v1/${path}`);
    expect(response.status, path).toBe(200);
    return response.json();
  }

  async chat(headers: Record<string, string>, content = "hello", user?: string): Promise<void> {
    const body = JSON.stringify({ model: "m", user, messages: [{ role: "user", content }] });
    const response = await fetch(`${this.url}/v1/chat/completions`, { method: "POST", headers, body });
    expect(response.status, await response.text()).toBe(200);
  }

  async stop(): Promise<void> {
    if (this.child?.kill("SIGKILL")) await once(this.child, "exit");
    rmSync(this.folder, { recursive: true, force: true });
  }
}
