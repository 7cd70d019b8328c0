import { button, confirm, enter, expect, field, look, pasteUrl, test } from "./stage";

test("a version is approved, swapped in and rolled back, and its schema makes the form", async ({ page }) => {
  await enter(page, "/plugins");
  const version = (number) =>
    page.getByRole("table", { name: "Versions" }).getByRole("row", { name: new RegExp(`^${number}`) });
  const pipeline = page.getByRole("table", { name: "Pipelines that run" }).getByRole("row", { name: "shop" });
  await expect(version(1)).toContainText("shop");
  await expect(button(pipeline, "Upgrade")).toBeDisabled();
  await look(page, "plugins");
  await button(version(2), "Approve").click();
  await expect(page.getByRole("dialog")).toContainText("Trusted by apply");
  await look(page, "approve-plugin");
  await button(page.getByRole("dialog"), "Approve").click();
  await confirm(page, button(pipeline, "Upgrade"), "Upgrade");
  await expect(version(2)).toContainText("shop");
  await confirm(page, button(pipeline, "Roll back"), "Roll back");
  await expect(version(1)).toContainText("shop");

  await page.goto("/#/new");
  await pasteUrl(page, "misbehaving://db/shop?misdeed=shout");
  await expect(page.getByRole("radio", { name: /^capture no key that agent capture trusts/ })).toBeDisabled();
  await expect(field(page, "misdeed")).toHaveValue("shout");
});
