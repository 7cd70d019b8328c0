import { button, card, expect, field, look, stage, test } from "./stage";

test("the read-only role sees a fault as text, and is offered no change", async ({ page }) => {
  const changes = [];
  page.on("request", (request) => request.method() === "GET" || changes.push(new URL(request.url()).pathname));
  const offered = async () =>
    [...new Set(await page.locator("main").getByRole("button").allInnerTexts())].filter(Boolean);
  await page.goto("/");
  await field(page, "User").fill("viewer");
  await field(page, "Password").fill(stage.password);
  await page.keyboard.press("Enter");

  await expect(page.getByRole("row", { name: "shop" })).toContainText("Failed");
  await expect(page.getByRole("link")).toHaveText(["Pipelines", "Agents", "Plugins", "shop"]);
  await look(page, "pipelines");
  await page.getByRole("link", { name: "shop" }).click();
  await expect(page.getByRole("alert")).toContainText(stage.markup);
  await expect(card(page, "Events")).toContainText(stage.markup);
  await expect(page.locator("main img")).toHaveCount(0);
  expect(await offered()).toEqual(["Details"]);
  await look(page, "pipeline-failed");
  await button(page, "Details").click();
  await expect(page.getByRole("dialog").getByText("capture → apply: Verified")).toBeVisible();
  await expect(page.getByRole("dialog").getByRole("button")).toHaveCount(1);
  await page.keyboard.press("Escape");

  await page.getByRole("link", { name: "Agents" }).click();
  await expect(card(page, "Relay pairings")).toBeVisible();
  expect(await offered()).toEqual(["Details"]);
  for (const path of ["new", "users", "audit"]) {
    await page.goto(`/#/${path}`);
    await expect(page.getByText("This page needs the admin role")).toBeVisible();
  }
  expect(changes).toEqual(["/v1/login"]);

  await page.getByRole("link", { name: "Pipelines" }).click();
  await expect(page.getByRole("row", { name: "shop" })).toBeVisible();
  process.kill(stage.controlProcess, "SIGKILL");
  await expect(page.getByText("Not updated since")).toBeVisible();
  await expect(page.getByRole("row", { name: "shop" })).toBeVisible();
  await look(page, "control-away");
});
