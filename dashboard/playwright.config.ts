import { execFileSync } from "node:child_process";
import { defineConfig } from "@playwright/test";

const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();

export default defineConfig({
  testDir: "tests",
  // One worker, so one demo: its story plays while the first file's tests run.
  workers: 1,
  timeout: 600_000,
  expect: { timeout: 90_000 },
  reporter: "list",
  use: {
    locale: "en",
    timezoneId: "Asia/Shanghai",
    viewport: { width: 1440, height: 900 },
    actionTimeout: 90_000,
    launchOptions: { executablePath, args: ["--disable-gpu", "--disable-quic"] },
  },
});
