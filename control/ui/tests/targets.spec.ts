import { button, card, confirm, enter, expect, field, look, pasteUrl, stage, test } from "./stage";

test("a running pipeline is repaired, gets another target, and is cut over", async ({ page }) => {
  const dialog = page.getByRole("dialog");
  await enter(page, "/pipelines/shop");
  const upkeep = card(page, "Verify, reload and cut over");
  await button(upkeep, "Verify").click();
  await upkeep.getByText("item: 1 missing, 0 extra, 0 changed").click();
  await expect(upkeep.getByRole("row", { name: "Missing" })).toContainText("id = 2");
  await look(page, "pipeline-differs");
  await confirm(page, button(upkeep, "Repair"), "Repair");
  await expect(upkeep).toContainText("The target equals the source");

  await button(page, "Add target").click();
  await field(dialog, "Target name").fill("target");
  await pasteUrl(dialog, stage.second);
  await dialog.getByRole("radio", { name: /^third/ }).check();
  await expect(dialog.getByText("capture → third: Verified")).toBeVisible();
  await button(dialog, "Add target").click();
  await expect(dialog.getByRole("alert")).toContainText("there is already a target named target");
  await field(dialog, "Target name").fill("reports");
  await look(page, "add-target");
  await button(dialog, "Add target").click();
  await expect(card(page, "Targets").getByRole("group", { name: "reports" })).toContainText("Streaming");
  await expect(page.getByText("Capture (capture) and apply (third) are both reporting")).toBeVisible();
  await look(page, "pipeline-two-targets");

  await button(upkeep, "Reload tables").click();
  await field(dialog, "Tables").fill("itme");
  await page.keyboard.press("Enter");
  await expect(dialog.getByRole("alert")).toContainText("matches no table");
  await field(dialog, "Tables").fill("item, ");
  await page.keyboard.press("Enter");
  await expect(dialog).toHaveCount(0);

  await button(upkeep, "Cut over").click();
  await button(dialog, "Cut over").click();
  await expect(dialog).toContainText("is ready for writes");
  await button(dialog, "Done").click();

  await expect(card(page, "Targets").getByText("Cut over", { exact: true })).toHaveCount(2);

  await button(page, "Delete").click();
  await field(dialog, "Type its name to confirm").fill("shop");
  await page.keyboard.press("Enter");
  await expect(page.getByRole("heading", { name: "Welcome to SQLFlow" })).toBeVisible();
});
