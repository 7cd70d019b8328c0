// The end-to-end tests in tests/tests/e2e/ui.rs start the servers for each spec, and then run it: `./dev test ui::`.

import { execSync } from "node:child_process";
import { defineConfig } from "@playwright/test";

const stage = JSON.parse(process.env.STAGE ?? "{}");
const patience = Number(process.env.PATIENCE_MS ?? 120_000);

export default defineConfig({
  testDir: "tests",
  outputDir: `${stage.scratch}/results`,
  reporter: "line",
  workers: 1,
  // Only a hang reaches these, even on a busy machine.
  timeout: 600_000,
  expect: { timeout: patience },
  use: {
    baseURL: stage.address,
    actionTimeout: patience,
    ignoreHTTPSErrors: true,
    viewport: { width: 1360, height: 860 },
    launchOptions: {
      executablePath: process.env.CHROMIUM ?? execSync("command -v chromium", { encoding: "utf8" }).trim(),
      args: ["--disable-gpu", "--disable-quic"],
    },
  },
});
