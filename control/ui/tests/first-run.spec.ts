import { spawn } from "node:child_process";
import { button, card, confirm, expect, field, look, stage, test } from "./stage";

test("a new installation gets its first agent, user and token", async ({ page }) => {
  const dialog = page.getByRole("dialog");
  await page.goto("/");
  await expect(page.locator(".brand img")).toHaveJSProperty("naturalWidth", 150);
  await look(page, "sign-in");
  await button(page, "No user yet? Use a token").click();
  await field(page, "API token").fill("0".repeat(64));
  await page.keyboard.press("Enter");
  await expect(page.getByRole("alert")).toContainText("unknown, expired or revoked");
  await field(page, "API token").fill(`token = "${stage.token}"`);
  await page.keyboard.press("Enter");

  await expect(page.getByRole("heading", { name: "Welcome to SQLFlow" })).toBeFocused();
  await look(page, "first-run");
  await button(page, "Install an agent").first().click();
  await field(dialog, "Allowed folder").fill(stage.folder);
  await expect(dialog.locator("pre")).toContainText("sudo sqlflow install agent");
  await dialog.getByRole("checkbox", { name: "systemd service" }).uncheck();
  const command = await dialog.locator("pre").innerText();
  const asTested = command.replace(/^sqlflow/, '"$0"');
  const agent = spawn("sh", ["-c", `exec ${asTested} --advertise 127.0.0.1`, stage.binary], {
    cwd: stage.scratch,
    stdio: "inherit",
  });
  try {
    await expect(dialog).toContainText("near-source has joined");
    await look(page, "install");
    await button(dialog, "Approve").click();
    await expect(dialog).toContainText("near-source is approved and online");
    await page.keyboard.press("Escape");
    await expect(page.getByRole("link", { name: "New pipeline" })).toBeVisible();

    await button(page, "Add user").click();
    await field(dialog, "Name").fill("ops@example.com");
    await field(dialog, "Password").fill("correct horse battery");
    await page.keyboard.press("Enter");
    await expect(dialog).toHaveCount(0);
    await button(page, "Sign out").click();
    await field(page, "User").fill("ops@example.com");
    await field(page, "Password").fill("correct horse battery");
    await page.keyboard.press("Enter");

    await page.getByRole("link", { name: "Agents" }).click();
    const row = page.getByRole("row", { name: "near-source" });
    await confirm(page, button(row, "Revoke"), "Revoke");
    await expect(row).toContainText("Revoked");
  } finally {
    agent.kill();
  }

  await page.getByRole("link", { name: "Users and tokens" }).click();
  await button(page, "Add user").click();
  await field(dialog, "Name").fill("ops@example.com");
  await field(dialog, "Password").fill("another long password");
  await page.keyboard.press("Enter");
  await expect(dialog).toContainText("there is already a user");
  await page.keyboard.press("Escape");
  await expect(button(page, "Add user")).toBeFocused();

  await button(page, "Create token").click();
  await field(dialog, "Name").fill("grafana");
  await page.keyboard.press("Enter");
  const headers = { Authorization: `Bearer ${await dialog.locator("pre").innerText()}` };
  expect(await (await page.request.get("/v1/session", { headers })).json()).toMatchObject({ role: "read-only" });
  await button(dialog, "Done").click();
  await look(page, "users");
  await confirm(page, button(card(page, "API tokens").getByRole("row", { name: "grafana" }), "Revoke"), "Revoke");
  expect((await page.request.get("/v1/session", { headers })).status()).toBe(401);

  await page.getByRole("link", { name: "Audit log" }).click();
  await expect(page.getByRole("row", { name: "/v1/agents/near-source/revoke" })).toContainText("user ops@example.com");
  await expect(page.getByText("PUT /v1/users/ops@example.com")).toBeVisible();
  await look(page, "audit");

  await page.request.delete("/v1/users/ops@example.com", { headers: { Authorization: `Bearer ${stage.token}` } });
  await expect(page.getByText("Your session has ended")).toBeVisible();
});
