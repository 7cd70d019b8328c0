import { writeFileSync } from "node:fs";
import { button, card, enter, expect, fact, field, look, next, pasteUrl, stage, test } from "./stage";

test("the wizard leads from two fresh agents to a relayed pipeline", async ({ page }) => {
  await enter(page);
  await page.getByRole("link", { name: "New pipeline" }).click();
  await pasteUrl(page, ` "${stage.source}?sslmode=DISABLE" `);
  await expect(field(page, "sslmode")).toHaveValue("disable");
  await page.getByRole("radio", { name: /^capture/ }).check();
  await field(page, "Pipeline name").fill("shop");
  const password = await field(page, "Password").inputValue();
  await field(page, "Password").fill("wrong");
  await button(page, "Next").click();
  await expect(page.getByRole("alert")).toContainText("password authentication failed");
  await field(page, "Password").fill(password);
  await button(page, "Test connection").click();
  await expect(page.getByText("Connected from capture")).toBeVisible();
  await look(page, "wizard-source");

  await next(page, "Target");
  await pasteUrl(page, stage.target);
  const targetPassword = await field(page, "Password").inputValue();
  await button(page, "Test connection").click();
  await expect(page.getByText("Connected from apply")).toBeVisible();
  await look(page, "wizard-target");

  await next(page, "Pair the relay");
  await expect(page.getByText("capture → apply: Verified")).toBeVisible();

  await next(page, "Tables");
  await expect(page.getByText("1 selected table has no key")).toBeVisible();
  await expect(page.getByRole("row", { name: "public.sale" })).toContainText("2 partitions");
  await page.getByRole("checkbox", { name: `public.${stage.oddTable}` }).uncheck();
  await field(page, "Search tables").fill("CUSTOM");
  await expect(page.getByRole("table", { name: "Tables" }).getByRole("checkbox")).toHaveCount(1);
  await field(page, "Search tables").clear();
  await button(page, "4 columns of public.customer").click();
  await field(page, "What leaves of e.mail").selectOption("hash");
  await field(page, "What leaves of notes").selectOption("drop");
  await field(page, "What leaves of name").selectOption("constant");
  await field(page, "Constant for name").fill('A. "Customer"');
  await page.keyboard.press("Tab");
  await expect(
    page
      .getByRole("row", { name: /^e\.mail/ })
      .getByRole("cell")
      .nth(2),
  ).toHaveText("character varying(32)");
  await look(page, "wizard-tables");

  await next(page, "Prepare");
  await page.reload();
  const stored = await page.evaluate(() => JSON.stringify([sessionStorage, localStorage]));
  expect([password, targetPassword].filter((secret) => stored.includes(secret))).toEqual([]);
  await field(page, "Source password").fill(password);
  await field(page, "Target password").fill(targetPassword);
  await button(page, "Continue").click();
  await expect(page.getByRole("figure", { name: "SQL that will run on the source" })).toContainText(
    "CREATE PUBLICATION",
  );
  await look(page, "wizard-prepare");
  await page.goBack();
  await expect(page.getByRole("row", { name: "public.customer" })).toContainText("3 rules");
  await page.goForward();

  await next(page, "Review");
  await expect(fact(page, "Relay endpoint")).toHaveText(`127.0.0.1:${stage.relayPort}`);
  await expect(fact(page, "Pairing")).toHaveText("Verified");
  await expect(page.locator("main")).not.toContainText(password);
  writeFileSync(stage.toml, await page.locator("pre").innerText());
  await look(page, "wizard-review");
  await button(page, "Create and start").click();

  await expect(page.getByRole("heading", { name: "shop", level: 1 })).toBeVisible();
  await expect(card(page, "Load").getByRole("row", { name: "public.item" })).toHaveText(/Loaded\s*2$/);
  await expect(page.getByText("Capture (capture) and apply (apply) are both reporting")).toBeVisible();
  await expect(card(page, "Events")).toContainText("loaded 5 tables");
  await button(page, "Pause").click();
  await expect(page.getByText("The source keeps its changes for this pipeline")).toBeVisible();
  await expect(button(page, "Pause")).toBeFocused();
  await button(page, "Start").click();
  await page.getByText("shop has started.").last().waitFor();
  await page.getByRole("link", { name: "Pipelines" }).click();
  await expect(page.getByRole("row", { name: "shop" })).toContainText("Streaming");
});
