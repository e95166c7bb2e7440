// The page of `harness serve --listen`: signing in, and what each kind of person can do there.
import assert from "node:assert/strict";
import { createHmac, createPrivateKey, sign } from "node:crypto";
import { once } from "node:events";
import http from "node:http";
import { test } from "node:test";
import { APPROVE, DESK, PHONE, Person, eventually } from "./person.js";
import { CLIENT_SECRET, newKey, startProvider } from "./provider.js";
import { Shop } from "./shop.js";

const POLICY = `version = 1
approvals.barrier = "per-action"
tools.refund = { decision = "ask", secret = "card" }
tools.wire = { decision = "ask", approver = "manager" }
tools.close_account.approvals = 2
`;

async function startTeam(t, moreSettings = "") {
  const [shop, provider] = [new Shop(t, POLICY), await startProvider(t)];
  shop.write("server.toml", `version = 1
    ${moreSettings}
    [sign_in]
    issuer = "${provider.issuer}"
    client_id = "harness"
    client_secret = "${CLIENT_SECRET}"
    tenant_claim = "customer"
    approvers = ["support"]
    viewers = ["audit"]`);
  const { lines } = shop.start("--json", "serve", "--listen", "127.0.0.1:0", "--config", "server.toml");
  const { url } = JSON.parse((await once(lines, "line"))[0]);
  provider.register(url);
  const [{ token }] = shop.run("token", "create", "bot", "--as", "agent", "--tenant", "acme");

  async function call(name, args, principal = "a customer") {
    const body = JSON.stringify({ run: { name: principal, principal: { name: principal } }, call: { name, args } });
    return (await fetch(`${url}/v1/call`, { method: "POST", headers: { Authorization: `Bearer ${token}` }, body })).json();
  }
  /** Sends a call that asks, and returns the link that a webhook would have. */
  const ask = async (...given) => `${url}/#/inbox?call=${(await call(...given)).ok.stopped.action}`;
  const open = (link, device) => Person.at(t, link, device, undefined, [provider.issuer]);
  async function signIn(user, link = url, device = DESK) {
    const person = await open(link, device);
    await person.page.getByText("Sign in with your organisation").click();
    await person.page.locator("[name=user]").fill(user);
    await person.keyboard.press("Enter");
    await person.page.waitForURL((at) => at.origin === url);
    return person;
  }
  return { shop, provider, url, call, ask, open, signIn };
}

test("a link leads through the provider to its call, and the approval carries the person's own name", async (t) => {
  const { shop, ask, call, signIn } = await startTeam(t);
  const ada = await signIn("ada", await ask("wire", { cents: 90_000 }), PHONE);
  await ada.sees("90000");
  assert.equal(await ada.page.evaluate(() => document.cookie), "");
  await ada.choose(APPROVE);
  await ada.sees("Approved wire");
  assert.deepEqual(shop.receipts("approved").map(({ actor, tenant }) => [actor, tenant]), [["ada@example.com", "acme"]]);
  assert.deepEqual((await call("wire", { cents: 90_000 })).go.args, { cents: 90_000 });

  await ada.button("Settings").click();
  await ada.button("Sign out").click();
  await ada.sees("Sign in to harness", "main");
  assert.deepEqual(await ada.smallTargets(), []);
});

test("roles, tenants and two approvals come from the provider's claims", async (t) => {
  const { shop, ask, call, signIn } = await startTeam(t);
  const [wire, own, closing, refund] = [
    await ask("wire", { cents: 1 }), await ask("wire", { cents: 2 }, "ada@example.com"),
    await ask("close_account", { id: 7 }), await ask("refund", { card: "4111-secret" }),
  ];
  const [ada, bob] = [await signIn("ada", own), await signIn("bob", wire)];
  await ada.sees("somebody else must answer");
  await bob.sees("does not hold the role `manager`");
  await (await signIn("gus", wire)).sees("no action's id starts with");
  const vera = await signIn("vera", refund);
  await vera.sees("you may only view");
  assert.ok(!(await vera.text("body")).includes("4111"));
  assert.ok(await vera.button("Reject…").isDisabled());
  for (const person of [ada, bob, vera]) assert.ok(await person.button(APPROVE).isDisabled());

  await Promise.all([ada, bob].map((person) => person.page.goto(closing)));
  await bob.sees("Nobody has yet");
  await bob.button(APPROVE).click();
  await ada.sees("Nobody has yet");
  await ada.choose(APPROVE);
  await ada.sees("You have approved this");
  assert.equal((await call("close_account", { id: 7 })).ok.stopped.kind, "pending");
  // Her approval has changed nothing that his open question is about.
  await bob.sees("So far: ada@example.com");
  await bob.page.locator("#confirm").click();
  await eventually(() => assert.equal(shop.receipts("approved").length, 1));
  assert.ok((await call("close_account", { id: 7 })).go);
});

test("nobody gets in without a role, a verified address, a tenant and a sound ID token", async (t) => {
  const { shop, provider, signIn } = await startTeam(t);
  const refused = async (user, why) => (await signIn(user)).sees(why, "#problem");
  await refused("intern", "</script>@example.com has no role");
  await refused("impostor", "is not verified");
  await refused("drifter", "no usable claim `customer`");

  const encode = (json) => Buffer.from(JSON.stringify(json)).toString("base64url");
  const withKey = (key) => (text) => sign("sha256", Buffer.from(text), createPrivateKey({ key, format: "jwk" }));
  const forgeries = [
    [{}, "RS256", withKey(newKey()), "InvalidSignature"],
    [{}, "HS256", (text) => createHmac("sha256", CLIENT_SECRET).update(text).digest(), "not signed with a key of the provider"],
    [{}, "none", () => Buffer.alloc(0), "not valid"],
    [{ aud: "another" }, "RS256", withKey(provider.key), "InvalidAudience"],
    [{ iss: "https://another.example" }, "RS256", withKey(provider.key), "InvalidIssuer"],
    [{ exp: 1000 }, "RS256", withKey(provider.key), "Expired"],
    [{ nonce: "earlier" }, "RS256", withKey(provider.key), "from another sign-in"],
    [{ sub: "bob" }, "RS256", withKey(provider.key), "about another user"],
  ];
  for (const [changes, alg, signature, why] of forgeries) {
    provider.tamper = (path, body) => {
      if (path !== "/token") return;
      const claims = JSON.parse(Buffer.from(body.id_token.split(".")[1], "base64url"));
      const text = `${encode({ alg, kid: "one" })}.${encode({ ...claims, ...changes })}`;
      body.id_token = `${text}.${signature(text).toString("base64url")}`;
    };
    await refused("ada", why);
  }
  assert.deepEqual(shop.receipts("signed_in"), []);
});

test("another site can neither answer for a person nor sign them in as somebody else", async (t) => {
  const { shop, url, provider, signIn } = await startTeam(t);
  // Another port is the same site for a cookie, so the browser does send the session along.
  const site = http.createServer((_, response) => response.setHeader("content-type", "text/html").end("<p>Hello")).listen(0, "127.0.0.1");
  await once(site, "listening");
  t.after(() => site.close().closeAllConnections());
  const ada = await signIn("ada");
  await ada.sees("Live, as ada@example.com", "#banner");
  const tab = await ada.page.context().newPage();
  await tab.goto(`http://127.0.0.1:${site.address().port}`);
  const reply = tab.waitForResponse(`${url}/api/answer`);
  const forged = { method: "POST", mode: "no-cors", credentials: "include", body: '{"verb": "pause"}' };
  await tab.evaluate(([target, options]) => fetch(target, options).catch(() => {}), [`${url}/api/answer`, forged]);
  assert.equal((await reply).status(), 403);
  assert.deepEqual(shop.receipts("paused"), []);

  // Bob signs in at the provider, and has Ada's browser open the address that would complete his sign-in.
  let address = `${url}/auth/start`;
  const cookies = [];
  while (!address.startsWith(`${url}/auth/callback`)) {
    const step = await fetch(address.includes("/interaction/") ? `${address}?user=bob` : address, { redirect: "manual", headers: { cookie: cookies.join("; ") } });
    cookies.unshift(...step.headers.getSetCookie().map((cookie) => cookie.split(";")[0]));
    address = new URL(step.headers.get("location"), provider.issuer).href;
  }
  await tab.goto(address);
  assert.match(await tab.locator("#problem").innerText(), /did not begin in this browser/);
  assert.deepEqual(shop.receipts("signed_in").map(({ actor }) => actor), ["ada@example.com"]);
});

test("a token signs in too, and an ended session leads back to the same call", async (t) => {
  const { shop, ask, open } = await startTeam(t, 'limits.session = "4s"');
  const person = await open(await ask("refund", { order: 4711 }));
  async function signInWith(token) {
    await person.page.locator("#token").fill(token);
    await person.keyboard.press("Enter");
  }
  await signInWith(shop.run("token", "create", "another-bot", "--as", "agent")[0].token);
  await person.sees("that token is an agent's", "#problem");
  const [{ token }] = shop.run("token", "create", "cleo", "--as", "approver");
  await signInWith(token);
  await person.sees("4711");
  assert.ok(!JSON.stringify(await person.page.context().storageState()).includes(token));

  await person.sees("Sign in to harness", "main");
  await signInWith(token);
  await person.sees("4711");
});
