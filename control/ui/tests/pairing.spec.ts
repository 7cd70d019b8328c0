import { button, enter, expect, fact, field, look, next, pasteUrl, stage, test } from "./stage";

test("a failed pairing says at which step, and is mended in place", async ({ page }) => {
  await enter(page, "/new");
  await pasteUrl(page, stage.source);
  await page.getByRole("radio", { name: /^capture/ }).check();
  await next(page, "Target");
  await expect(page.getByRole("radio", { name: "gone It is offline." })).toBeDisabled();
  await pasteUrl(page, stage.target);
  await next(page, "Pair the relay");

  await expect(page.getByRole("alert")).toContainText("Failed at listen");
  await expect(button(page, "Next")).toBeDisabled();
  await field(page, "Relay port").fill(stage.freePort);
  await field(page, "Forwarded port").fill(new URL(stage.address).port);
  await button(page, "Re-pair & verify").click();
  await expect(page.getByRole("alert")).toContainText(/Failed at (tls|identity)/);
  await page.getByText("Details").click();
  await expect(fact(page, "Firewall rule")).toContainText(`Allow inbound TCP port ${stage.freePort}`);
  await expect(fact(page, "Addresses tried")).toContainText(new URL(stage.address).host);
  await look(page, "wizard-pairing-failed");

  await field(page, "Forwarded port").clear();
  await field(page, "Relay host").fill("127.0.0.1");
  await page.reload();
  await expect(field(page, "Relay host")).toHaveValue("127.0.0.1");
  await expect(page.getByRole("alert")).toContainText("Failed at");
  await button(page, "Re-pair & verify").click();
  await expect(page.getByText("capture → apply: Verified")).toBeVisible();
  await button(page, "Verify dial").click();
  await page.getByText("Details").click();
  await expect(fact(page, "Identity of apply")).toHaveText(/[0-9a-f]{64}/);
  await expect(button(page, "Next")).toBeEnabled();
  await look(page, "wizard-pairing");

  await next(page, "Tables");
  await expect(page.getByText("5,000 of 5,000 tables")).toBeVisible();
  await button(page, "Clear all").click();
  await expect(button(page, "Next")).toBeDisabled();
  await field(page, "Search tables").fill("t4999");
  await button(page, "Select 1 found").click();
  await next(page, "Prepare");
  await next(page, "Review");
  await expect(page.locator("pre")).toContainText('\ntables = [ "t4999" ]');

  await page.getByRole("link", { name: "Source" }).click();
  await page.getByRole("radio", { name: /^apply/ }).check();
  await next(page, "Target");
  await expect(page.getByRole("radio", { name: /^On the capture agent/ })).toBeChecked();
});
