// A person in front of the page, in Chromium. They find things by what they read, so most of their steps also
// work on the page of release 0.1.0, where the tests of its faults must fail.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { after } from "node:test";
import { setTimeout } from "node:timers/promises";
import { chromium } from "playwright-core";

/** How long the page may take to show something. */
const PATIENCE = Number(process.env.PATIENCE ?? 30_000);
export const PHONE = { viewport: { width: 390, height: 780 }, hasTouch: true, isMobile: true };
export const DESK = { viewport: { width: 1280, height: 720 } };
export const APPROVE = /^Approve(…| a)?$/;

const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
  args: ["--disable-gpu", "--disable-quic"],
});
after(() => browser.close());

/** Tries the assertions again and again until they hold, and throws their last failure if they never do. */
export async function eventually(assertions) {
  for (const end = Date.now() + PATIENCE; ; await setTimeout(25)) {
    try {
      return await assertions();
    } catch (error) {
      if (Date.now() > end) throw error;
    }
  }
}

export class Person {
  /** Opens the page. After the test `t`, it must not have thrown, run foreign script or reached a site that is not among `others`. */
  static async at(t, url, device = DESK, prepare = () => {}, others = []) {
    const context = await browser.newContext(device);
    const page = await context.newPage();
    page.setDefaultTimeout(30_000);
    const trouble = [];
    page.on("pageerror", (error) => trouble.push(error.stack));
    page.on("dialog", (dialog) => trouble.push(dialog.message()));
    page.on("console", (message) => /Content Security Policy|Trusted/.test(message.text()) && trouble.push(message.text()));
    page.on("request", (request) => [new URL(url).origin, ...others].some((site) => request.url().startsWith(site)) || trouble.push(request.url()));
    t.after(async () => {
      await context.close();
      assert.deepEqual(trouble, []);
    });
    await prepare(page);
    await page.goto(url);
    return Object.assign(new Person(), { page, keyboard: page.keyboard });
  }

  text(within = "#detail") {
    return this.page.locator(within).innerText();
  }

  sees(wanted, within = "#detail") {
    return eventually(async () => {
      const text = await this.text(within);
      assert.ok(wanted.test?.(text) ?? text.includes(wanted), `${within} lacks ${wanted}:\n${text.slice(0, 2000)}`);
    });
  }

  button(name) {
    return this.page.getByRole("button", { name, exact: true });
  }

  async goTo(view) {
    await this.page.locator("nav").getByText(view).click();
  }

  /** Opens the item of the list that has this text. */
  async open(text) {
    await this.page.locator("#list li").filter({ hasText: text }).first().click();
    await this.sees(text);
  }

  /** Presses a button, and confirms if the page asks. */
  async choose(name) {
    await this.button(name).click();
    if (await this.page.locator("#confirm").count()) await this.page.locator("#confirm").click();
  }

  /** Waits until the page has asked for news this often, and so has drawn all but the last reply. */
  async waitForPolls(number = 2) {
    for (let poll = 0; poll < number; poll += 1) await this.page.waitForResponse(/api\/(state|overview)/);
  }

  /** Keeps the page from hearing any news by this route, until the returned function is called. */
  async holdBack(route) {
    const stale = await (await this.page.waitForResponse(route)).json();
    await this.page.route(route, (request) => request.fulfill({ json: stale }));
    await this.page.waitForResponse(route);
    return () => this.page.unrouteAll({ behavior: "ignoreErrors" });
  }

  async centreOf(locator) {
    const { x, y, width, height } = await locator.boundingBox();
    return [x + width / 2, y + height / 2];
  }

  /** The controls on the screen that are too small for a finger. */
  smallTargets() {
    return this.page.locator("a, button, input, select, textarea, summary").evaluateAll((controls) =>
      controls
        .filter((control) => control.checkVisibility({ visibilityProperty: true }))
        .filter((control) => control.offsetWidth < 44 || control.offsetHeight < 44)
        .map((control) => `${control.innerText} ${control.offsetWidth}×${control.offsetHeight}`),
    );
  }
}
