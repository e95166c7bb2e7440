// A real OpenID Connect provider on loopback (npm's oidc-provider), with a login form that takes any of its users' names.
import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import http from "node:http";
import Provider from "oidc-provider";

export const CLIENT_SECRET = "a secret with : and % in it";

export const USERS = {
  ada: { email: "ada@example.com", email_verified: true, groups: ["support", "manager"], customer: "acme" },
  bob: { email: "bob@example.com", email_verified: true, groups: ["support"], customer: "acme" },
  vera: { email: "vera@example.com", email_verified: true, groups: ["audit"], customer: "acme" },
  gus: { email: "gus@example.com", email_verified: true, groups: ["support", "manager"], customer: "globex" },
  intern: { email: "<img src=x onerror=alert(1)></script>@example.com", email_verified: true, groups: [], customer: "acme" },
  impostor: { email: "ada@example.com", email_verified: false, groups: ["support", "manager"], customer: "acme" },
  drifter: { email: "drifter@example.com", email_verified: true, groups: ["support"] },
};

export function newKey() {
  return { ...generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" }), kid: "one" };
}

/**
 * Listens at once, so that its address can go into the server's settings. `register` then tells it the server's.
 * `tamper` may change the body of any of its replies.
 */
export async function startProvider(t) {
  const listener = http.createServer().listen(0, "127.0.0.1");
  await once(listener, "listening");
  t.after(() => listener.close().closeAllConnections());
  // By another host name it is another site, as a real provider is.
  const started = { issuer: `http://localhost:${listener.address().port}`, key: newKey(), tamper: () => {} };
  started.register = (serverUrl) => {
    const provider = new Provider(started.issuer, {
      clients: [{ client_id: "harness", client_secret: CLIENT_SECRET, redirect_uris: [`${serverUrl}/auth/callback`] }],
      jwks: { keys: [started.key] },
      cookies: { keys: ["for tests"] },
      pkce: { required: () => true },
      claims: { email: ["email", "email_verified"], profile: ["groups", "customer"] },
      findAccount: (_, id) => ({ accountId: id, claims: () => ({ sub: id, ...USERS[id] }) }),
      features: { devInteractions: { enabled: false } },
      ttl: { Interaction: 600, Session: 600, Grant: 600, AccessToken: 600, IdToken: 600 },
    });
    provider.use(async (context, next) => {
      await next();
      started.tamper(context.path, context.body);
    });
    const handle = provider.callback();
    listener.on("request", (request, response) =>
      request.url.startsWith("/interaction/") ? logIn(provider, request, response) : handle(request, response));
  };
  return started;
}

async function logIn(provider, request, response) {
  const { params } = await provider.interactionDetails(request, response);
  const accountId = new URL(request.url, provider.issuer).searchParams.get("user");
  if (!accountId) return response.setHeader("content-type", "text/html").end('<form><input name="user"></form>');
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  await provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
}
