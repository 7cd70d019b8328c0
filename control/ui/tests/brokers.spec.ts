import { button, card, confirm, enter, expect, field, look, next, pasteUrl, stage, test } from "./stage";

test("a standby broker is chosen, takes over, and is unlinked", async ({ page }) => {
  const dialog = page.getByRole("dialog");
  const broker = (within, name) => within.getByRole("checkbox", { name, exact: true });
  await enter(page, "/new");
  await pasteUrl(page, stage.source);
  await page.getByRole("radio", { name: /^Log files/ }).check();
  await page.getByRole("radio", { name: /^capture/ }).check();
  await field(page, "Pipeline name").fill("shop");
  await button(page, "Test connection").click();
  await broker(page, "a").check();
  await look(page, "wizard-brokers");
  await next(page, "Target");
  await pasteUrl(page, stage.target);
  await page.getByRole("radio", { name: /^On the capture agent/ }).check();
  for (const step of ["Tables", "Prepare", "Review"]) await next(page, step);
  await button(page, "Create and start").click();

  const availability = card(page, "Availability");
  const listed = (name) => availability.getByRole("group", { name, exact: true });
  await expect(listed("a")).toContainText("In use");
  await button(availability, "Choose brokers").click();
  await expect(broker(dialog, "elsewhere")).toBeDisabled();
  await button(dialog, "Install a broker").click();
  await expect(dialog.last().locator("pre")).toContainText(`--allow ${stage.logFolder} --join sqlflow1`);
  await button(dialog.last(), "Done").click();
  await button(dialog, "Refresh").click();
  await broker(dialog, "b").check();
  await look(page, "choose-brokers");
  await button(dialog, "Save").click();
  await expect(listed("b")).toContainText("Standby");

  await button(availability, "Link a standby").click();
  await field(dialog, "Standby agent").selectOption("apply");
  await button(dialog, "Link").click();
  await button(dialog, "Done").click();
  await expect(listed("Standby agent")).toContainText("Ready to take over");

  process.kill(stage.preferredProcess, "SIGKILL");
  await expect(listed("b")).toContainText("In use");
  await look(page, "pipeline-brokers");
  await confirm(page, button(listed("a"), "Unlink from HA"), "Unlink");
  await expect(listed("b")).toContainText("Preferred");
  await page.getByRole("link", { name: "Agents" }).click();
  await expect(page.getByRole("row", { name: /^apply/ })).toContainText("Stands by for capture");
  await look(page, "agents");
});
