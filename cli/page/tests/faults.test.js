// One test, or several, for each fault of the page of release 0.1.0. Each starts with the fault itself, in
// steps that work on that page too. `.ci/page released` checks that each fails there, by an assertion.
import assert from "node:assert/strict";
import fs from "node:fs";
import { test } from "node:test";
import { APPROVE, DESK, PHONE, Person, eventually } from "./person.js";
import { POLICY, Shop } from "./shop.js";

const orders = (from, to) => Array.from({ length: to - from }, (_, at) => ({ order: `order-${from + at}-x` }));

/** A shop in which these refunds wait, and a person at its page. */
async function withRefunds(t, number, device = DESK, prepare = undefined) {
  const shop = new Shop(t);
  const agent = shop.agent();
  const ids = await agent.submit("tickets", "refund", orders(0, number));
  const ui = await shop.ui();
  return { shop, agent, ids, ui, person: await Person.at(t, ui.url, device, prepare) };
}

/** A shop with a write that waits behind the proxy, whose card the person has opened. */
async function withWrite(t, name, old, content) {
  const shop = new Shop(t);
  shop.write(name, old);
  const proxy = await shop.proxy();
  const written = proxy.call("write_file", { path: name, content });
  const person = await Person.at(t, (await shop.ui()).url);
  await person.open(name);
  return { shop, proxy, written, person };
}

for (const ending of ["is answered elsewhere", "expires"]) {
  test(`1: a call that ${ending} under a typed reason stays in place, and nothing is approved`, async (t) => {
    const { shop, agent, person } = await withRefunds(t, 1);
    await person.sees("order-0-x", "#list");
    shop.write("hasty.toml", `${POLICY}approvals.expire = "${ending === "expires" ? "10s" : "1h"}"`);
    const id = await shop.agent("--policy", "hasty.toml").ask("hasty", "refund", { order: "fleeting" });
    await person.open("fleeting");
    const approve = await person.centreOf(person.button(APPROVE));
    await person.button(/^Reject/).click();
    await person.keyboard.type("b");
    if (ending !== "expires") await agent.answer("reject", id);
    await person.page.waitForFunction(() => document.title.startsWith("(1)"));
    await person.waitForPolls();
    await person.keyboard.type("ad path");
    await person.page.mouse.click(...approve);
    await person.waitForPolls();
    assert.deepEqual(shop.receipts("approved"), []);

    await person.sees(ending === "expires" ? /does not wait.*expired/s : /does not wait.*rejected.*by colleague/s, "#status");
    await person.sees("fleeting", "article");
    await person.sees(/no longer waits.*fleeting/s, "#list");
    assert.equal(await person.page.getByLabel("Reason").inputValue(), "bad path");
    assert.deepEqual(await person.page.locator("#buttons button:enabled").allInnerTexts(), ["Next\nn"]);
  });
}

test("2: a reason that is typed right after j and r is a reason", async (t) => {
  const { shop, ids, person } = await withRefunds(t, 3);
  await person.open("order-0-x");
  await person.keyboard.type("jr");
  await person.keyboard.type("bad path", { delay: 150 });
  assert.deepEqual(shop.receipts("approved"), []);

  await person.keyboard.press("Enter");
  await person.waitForPolls(1);
  assert.deepEqual(shop.receipts("rejected"), []);
  await person.keyboard.press("Enter");
  await person.sees(/Rejected refund .*order-1-x.* in tickets/, "#status");
  assert.deepEqual(shop.receipts("rejected").map(({ action, reason }) => [action, reason]), [[ids[1], "bad path"]]);
});

test("3: on a phone the buttons stay where they are", async (t) => {
  const { person } = await withRefunds(t, 3, PHONE, (page) => page.clock.install());
  await person.open("order-0-x");
  const places = () => Promise.all([APPROVE, /^Reject(…)?$/].map((name) => person.button(name).boundingBox()));
  const before = await places();
  await person.choose(APPROVE);
  await person.sees("Approved", "body");
  await person.waitForPolls();
  assert.deepEqual(await places(), before);
  await person.page.clock.fastForward(9000);
  assert.deepEqual(await places(), before);

  await person.button("Next").click();
  await person.button("Edit…").click();
  assert.deepEqual(await places(), before);
  const confirm = await person.page.locator("#confirm").boundingBox();
  await person.page.getByLabel("Arguments", { exact: true }).fill("{");
  await person.sees("the edit:", "#question");
  assert.deepEqual(await person.page.locator("#confirm").boundingBox(), confirm);
  assert.ok(before[0].y - (confirm.y + confirm.height) >= 44);
});

test("4: a double click does not confirm the cancelling of a run", async (t) => {
  const { shop, person } = await withRefunds(t, 1);
  await person.goTo("Runs");
  await person.open("tickets");
  await person.button(/^Cancel this run/).dblclick();
  await person.waitForPolls();
  assert.deepEqual(shop.receipts("run_cancelled"), []);
  await person.page.locator("#confirm").dblclick();
  await person.sees("Cancelled tickets.", "#status");
  assert.equal(shop.receipts("run_cancelled").length, 1);
});

test("4: a double click does not confirm a grant, and does not say that a done thing was not", async (t) => {
  const { shop, person } = await withRefunds(t, 1);
  await person.open("order-0-x");
  await person.button(/^Approve for/).dblclick();
  await person.waitForPolls();
  assert.deepEqual(shop.run("grants"), []);

  await person.page.locator("#confirm").dblclick();
  await person.sees("with a grant", "#status");
  await person.goTo("Grants");
  await person.open("refund");
  await person.button("Revoke…").dblclick();
  await person.page.locator("#confirm").dblclick();
  await person.sees("Revoked", "#status");
  assert.doesNotMatch(await person.text("body"), /Not done/);
  assert.deepEqual(["approved", "revoked", "refused"].map((event) => shop.receipts(event).length), [1, 1, 0]);
});

test("5: a diff is redrawn when its file changes, and an approval of the old one is refused", async (t) => {
  const { shop, written, person } = await withWrite(t, "notes.txt", "one\n", "two\n");
  await person.button(APPROVE).waitFor();
  shop.write("notes.txt", "one\nsaved meanwhile\n");
  await person.sees("saved meanwhile", ".diff");
  await person.sees("The file has changed", "#status");

  await person.button(APPROVE).click();
  shop.write("notes.txt", "one\nsaved while the question was open\n");
  await person.sees("What you saw has changed", "#question");
  await person.keyboard.press("Control+Enter");

  // Now the page does not hear of the change in time, so it is the server that must refuse.
  await person.keyboard.press("a");
  const resume = await person.holdBack("**/api/card*");
  shop.write("notes.txt", "one\nsaved in the last moment\n");
  await person.keyboard.press("Control+Enter");
  await person.sees("Not done: the file has changed", "#question");
  assert.deepEqual(shop.receipts("approved"), []);

  await resume();
  await person.sees("saved in the last moment", ".diff");
  await person.choose(APPROVE);
  await written;
  assert.equal(shop.read("notes.txt"), "two\n");
});

for (const [kind, old, words] of [
  ["large", "x".repeat(1_200_000), /replaces all of .*old.txt, a file of 1.20 MB that is too large/],
  ["Latin-1", Buffer.from("café", "latin1"), /replaces all of .*old.txt, a file of 4 B that is not UTF-8/],
]) {
  test(`6: overwriting a ${kind} file says what will be replaced`, async (t) => {
    const { person } = await withWrite(t, "old.txt", old, "new");
    await person.sees(words);
    await person.button(APPROVE).click();
    await person.sees(words, "#question");
  });
}

test("6: an append is drawn as an append", async (t) => {
  const { shop, agent, person } = await withRefunds(t, 1);
  shop.write("log.txt", "first\nsecond\n");
  await agent.ask("logs", "append_file", { path: "log.txt", content: "third\n" });
  await person.open("log.txt");
  await person.sees("third", ".diff");
  const lines = (sign) => person.page.locator(`.diff [data-sign="${sign}"]`).allInnerTexts();
  assert.deepEqual([await lines("-"), await lines("+")], [[], ["third"]]);
});

test("7: an edit that the policy or the schema refuses is not taken, and keeps its form", async (t) => {
  const { shop, written, person } = await withWrite(t, "a.txt", "old", "as asked");
  await person.button(/^Edit/).click();
  const form = person.page.getByLabel("Arguments", { exact: true });
  for (const [args, refusal] of [
    [{ path: ".env", content: "x" }, /paths.deny denies the edit/],
    [{ path: "a.txt", content: 7 }, /argument `content` is not of type "string"/],
  ]) {
    await form.fill(JSON.stringify(args));
    await person.keyboard.press("Control+Enter");
    await person.waitForPolls();
    assert.deepEqual(shop.receipts("approved"), []);
    await person.sees(refusal, "#question");
    assert.equal(await form.inputValue(), JSON.stringify(args));
  }
  shop.write("b.txt", "another file");
  await form.fill(JSON.stringify({ path: "b.txt", content: "as edited" }));
  await person.sees(/Your edit.*another file/s, "article");
  await person.page.locator("#confirm").click();
  assert.match((await written).content[0].text, /edited this call/);
  assert.deepEqual([shop.read("a.txt"), shop.read("b.txt")], ["old", "as edited"]);
});

test("8: the timeline has the time of the answer, the edit, and entries that open", async (t) => {
  const { shop, written, person } = await withWrite(t, "a.txt", "old", "as asked");
  await person.waitForPolls(3);
  shop.run("approve", shop.run("pending")[0].id, "--args", JSON.stringify({ path: "b.txt", content: "as edited" }), "--principal", "colleague");
  await written;
  await person.goTo("Runs");
  await person.open("tidy-up");
  await person.sees("succeeded");
  const [{ at }] = shop.receipts("approved");
  await person.sees(await person.page.evaluate((time) => new Date(time).toLocaleTimeString(), at));

  await person.sees(/write_file\s+edited\s+b.txt.*requested.*a.txt.*approved with an edit\s+by colleague/s, "summary");
  await person.page.locator("summary").click();
  await person.sees(/as requested, which did not run.*as asked.*approver’s edit.*as edited.*Successfully wrote/s, ".record");
});

test("9: 5,000 calls can be searched, filtered, grouped and rejected by run", async (t) => {
  const { shop, agent, person } = await withRefunds(t, 200);
  await person.sees("order-0-x", "#list");
  assert.equal(await person.page.getByRole("searchbox").count(), 1);

  for (let run = 0; run < 48; run += 1) await agent.submit(`run-${run}`, "refund", orders(200 + run * 100, 300 + run * 100));
  await agent.ask({ name: "tickets", tenant: "acme" }, "log_in", { user: "ann", note: `${"padding ".repeat(99)}needle` });
  await person.sees("5,001 waiting", ".tally");
  assert.ok((await person.page.locator("#list li").count()) < 100);
  await person.page.locator("#list").evaluate((list) => (list.scrollTop = list.scrollHeight));
  await person.sees(/order-4999-x.*tenant acme/s, "#list");

  await person.page.getByRole("searchbox").fill("NEEDLE ann");
  await person.sees("1 of 5,001", ".tally");
  await person.page.getByRole("searchbox").fill("");
  for (const [menu, choice, number] of [["Run", "tickets", 201], ["Tool", "log_in", 1], ["Rule", "tools.refund", "5,000"], ["Tenant", "acme", 1]]) {
    await person.page.getByLabel(menu, { exact: true }).selectOption({ label: choice });
    await person.sees(`${number} of 5,001`, ".tally");
    await person.page.reload();
    await person.sees(`${number} of 5,001`, ".tally");
    await person.page.getByLabel(menu, { exact: true }).selectOption("");
  }

  await person.page.locator("#list").evaluate((list) => (list.scrollTop = 0));
  await person.button("The calls of tickets").click();
  await person.sees(/tickets\s+200 waiting\s+run-0\s+100 waiting/, "#list");
  await person.open("tickets");
  await person.button("Reject all…").click();
  const late = await agent.ask("tickets", "refund", { order: "late" });
  await person.keyboard.type("not today\n\n");
  await person.sees("Rejected 200 calls of tickets", "#status");
  const rejected = shop.receipts("rejected");
  assert.equal(rejected.length, 200);
  assert.ok(rejected.every(({ run, tenant, reason, action }) => run === "tickets" && !tenant && reason === "not today" && action !== late));
});

test("9: two paths that differ at their ends read differently", async (t) => {
  const { agent, person } = await withRefunds(t, 1);
  const folder = "a-long-folder/".repeat(14);
  await agent.submit("writes", "write_file", ["one", "two"].map((name) => ({ path: `${folder}${name}.txt`, content: "" })));
  await person.sees(/one\.txt.*two\.txt/s, "#list");
  const [end, list] = await Promise.all([person.page.getByText("two.txt").last().boundingBox(), person.page.locator("#list").boundingBox()]);
  assert.ok(end.x + end.width <= list.x + list.width);
});

test("9: an arrival between pressing and releasing loses no click, and an answer keeps its card", async (t) => {
  const { agent, person } = await withRefunds(t, 2);
  await agent.ask("other", "refund", { order: "of another run" });
  await person.sees("of another run", "#list");
  await person.page.mouse.move(...(await person.centreOf(person.page.locator("#list li").filter({ hasText: "of another run" }))));
  await person.page.mouse.down();
  await agent.ask("tickets", "refund", { order: "newcomer" });
  await person.sees("newcomer", "#list");
  await person.page.mouse.up();
  await person.sees("of another run");

  await person.choose(APPROVE);
  await person.sees(/Approved refund .*of another run.* in other/, "#status");
  await person.waitForPolls();
  await person.sees("of another run", "article");
});

test("10: a list says how much of it is not shown", async (t) => {
  const { agent, person } = await withRefunds(t, 1);
  await Promise.all(orders(0, 230).map(({ order }) => agent.ask(order, "refund", {})));
  await person.goTo("Runs");
  await person.sees(/of 231 runs/, "main");
  await person.button("More").click();
  await person.sees(/^231 runs/, ".tally");
  await person.page.getByRole("searchbox").fill("order-229");
  await person.sees(/^1 run/, ".tally");
});

test("10: denials can be narrowed to a run, a time and a rule, and read to their end", async (t) => {
  const { shop, agent, person } = await withRefunds(t, 1);
  await agent.submit("noisy", "drop_table", orders(0, 60));
  shop.hook("git push --force");
  await person.goTo("Denials");
  await person.sees("tools.drop_table", "main");
  assert.equal(await person.page.getByRole("combobox", { name: "Run" }).count(), 1);

  await person.sees(/tools.drop_table\s+60\s+commands.deny\s+1\s+61 denials/);
  await person.button("Show earlier ones (11 more)").click();
  await eventually(async () => assert.equal(await person.page.locator("summary").count(), 61));
  await person.page.getByLabel("Run").selectOption({ label: "codex:release" });
  await person.sees(/commands.deny\s+1\s+1 denial\n/);
  await person.page.locator("summary").click();
  await person.sees("git push --force", ".record");
  await person.page.getByLabel("Run").selectOption("");
  await person.page.locator(".chart").getByText("tools.drop_table").click();
  await person.sees("60 denials by tools.drop_table");
  await person.page.getByLabel("Day").fill("2020-01-01");
  await person.sees("0 denials");
  await person.page.getByLabel("Time").selectOption({ label: "Last hour" });
  await person.sees("60 denials");
});

test("10: two runs' grants read differently", async (t) => {
  const { shop, agent, ids, person } = await withRefunds(t, 1);
  for (const id of [ids[0], await agent.ask("another", "refund", {})]) shop.run("approve", id, "--for", "run");
  await person.goTo("Grants");
  await person.sees(/tickets/, "#list");
  await person.sees(/another/, "#list");
});

test("11: the page starts before there is a journal, and makes none", async (t) => {
  const shop = new Shop(t);
  const { url } = await shop.ui();
  assert.ok(url, "harness ui has ended");
  const person = await Person.at(t, url);
  await person.sees("There is no journal at", "#banner");
  assert.ok(!fs.existsSync(shop.place.env.HARNESS_JOURNAL));
  shop.hook("git push origin main");
  await person.open("git push origin main");
  await person.choose(APPROVE);
  await person.sees("Approved", "#status");
  assert.equal(shop.hook("git push origin main"), 0);
});

test("11: a server that hangs does not look live", async (t) => {
  const { shop, ui, person } = await withRefunds(t, 1);
  await person.open("order-0-x");
  ui.child.kill("SIGSTOP");
  await person.sees("not live", "body");
  await person.button(APPROVE).click();
  await person.keyboard.press("Control+Enter");
  ui.child.kill("SIGCONT");
  await person.sees("Live", "#banner");
  assert.deepEqual(shop.receipts("approved"), []);
});

test("11: a reload and another view keep the place and an edit", async (t) => {
  const { person } = await withRefunds(t, 2);
  await person.open("order-1-x");
  await person.button(/^Edit/).click();
  await person.page.getByLabel("Arguments", { exact: true }).fill('{"order": "half typed');
  await person.page.reload();
  await person.sees("order-1-x");
  await person.goTo("Runs");
  await person.goTo("Inbox");
  await person.sees("You have an unsent edit", "#status");
  await person.button("Edit…").click();
  assert.equal(await person.page.getByLabel("Arguments", { exact: true }).inputValue(), '{"order": "half typed');
});

test("11: Approve is only offered to a person with the role", async (t) => {
  const { shop, agent, person } = await withRefunds(t, 1);
  await agent.ask("payroll", "wire", { to: "somebody" });
  await person.open("somebody");
  await person.waitForPolls();
  assert.ok(await person.button(APPROVE).isDisabled());
  await person.sees("me does not hold the role `manager`", "#status");
  assert.ok(await person.button("Reject…").isEnabled());

  const manager = await Person.at(t, (await shop.ui("--role", "manager")).url);
  await manager.open("somebody");
  await manager.choose(APPROVE);
  await manager.sees("Approved", "#status");
});

test("11: a secret argument is only on its card", async (t) => {
  const { agent, person } = await withRefunds(t, 1);
  await agent.ask("sign-in", "log_in", { user: "ann", password: "hunter2" });
  await person.sees("ann", "#list");
  assert.doesNotMatch(await person.page.locator("#list").innerHTML(), /hunter2/);

  await person.open("ann");
  await person.sees("hunter2", "article");
  await person.page.getByRole("link", { name: "Timeline" }).click();
  await person.sees("[secret]", ".record");
  await person.page.getByRole("searchbox").fill("hunter");
  await person.sees("0 of 2", ".tally");
});

test("11: every control on a phone is large enough for a finger", async (t) => {
  const { person } = await withRefunds(t, 1, PHONE);
  await person.open("order-0-x");
  assert.deepEqual(await person.smallTargets(), []);
});
