import { test as base, expect } from "@playwright/test";

export { expect };

/** What the test that started the servers has passed. */
export const stage = JSON.parse(process.env.STAGE ?? "{}");

/** Every test fails on a script error, a breach of the content security policy, or a request to another host. */
export const test = base.extend({
  page: async ({ page }, use) => {
    const problems = [];
    page.on("pageerror", (error) => problems.push(error.stack));
    page.on("console", (line) => line.text().includes("Content Security Policy") && problems.push(line.text()));
    page.on("request", (request) => request.url().startsWith(`${stage.address}/`) || problems.push(request.url()));
    await use(page);
    expect(problems).toEqual([]);
  },
});

export async function enter(page, path = "/") {
  await page.goto(`/#/sign-in/${stage.token}`);
  await expect(button(page, "Sign out")).toBeVisible();
  await page.goto(`/#${path}`);
}

export function button(within, name) {
  return within.getByRole("button", { name, exact: true });
}

export function field(within, label) {
  return within.getByLabel(label, { exact: true });
}

export function card(page, name) {
  return page.getByRole("region", { name, exact: true });
}

export function fact(within, name) {
  return within.locator(`dt:text-is("${name}") + dd`);
}

/** Clicks the button that opens a dialog, and the one that confirms it. */
export async function confirm(page, opener, answer) {
  await opener.click();
  await button(page.getByRole("dialog"), answer).click();
  await expect(page.getByRole("dialog")).toHaveCount(0);
}

export async function pasteUrl(within, url) {
  await field(within, "Paste a URL").fill(url);
  await field(within, "Paste a URL").press("Enter");
}

export async function next(page, heading) {
  await button(page, "Next").click();
  await expect(page.getByRole("heading", { name: heading, exact: true })).toBeVisible();
}

/** Checks that the page fits a phone. With SCREENSHOTS set to a folder, it also saves how the page looks. */
export async function look(page, name) {
  const desktop = page.viewportSize();
  const shoot = async (view, colorScheme) => {
    if (!process.env.SCREENSHOTS) return;
    await page.emulateMedia({ colorScheme });
    await page.evaluate(() => scrollTo(0, 0));
    const fullPage = (await page.getByRole("dialog").count()) === 0;
    await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}-${view}.png`, fullPage });
  };
  await page.setViewportSize({ width: 375, height: 800 });
  const overflow = () => [...document.querySelectorAll("html, dialog")].some((it) => it.scrollWidth > it.clientWidth);
  await expect.poll(() => page.evaluate(overflow), `${name} is wider than a phone`).toBe(false);
  await shoot("phone", "light");
  await page.setViewportSize(desktop);
  await shoot("dark", "dark");
  await shoot("light", "light");
}
