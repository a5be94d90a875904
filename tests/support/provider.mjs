// An OpenID provider on loopback, with a few accounts and no passwords. It prints its address once it listens.
import { createServer } from "node:http";
import Provider from "oidc-provider";

const [callback, secret] = process.argv.slice(2);
const ACCOUNTS = {
  listed: { email: "Listed@Bank.example", email_verified: true, name: "Listed Reviewer" },
  grouped: { email: "grouped@bank.example", email_verified: true, groups: ["staff", "model-risk"] },
  auditor: { email: "auditor@firm.example", email_verified: true },
  author: { email: "t.r@bank.example", email_verified: true, preferred_username: "trainer", groups: ["model-risk"] },
  unverified: { email: "listed@bank.example", email_verified: false },
  stranger: { email: "listed@elsewhere.example", email_verified: true, groups: ["staff"] },
};

const server = createServer().listen(0, "127.0.0.1", () => {
  const issuer = `http://127.0.0.1:${server.address().port}`;
  const provider = new Provider(issuer, {
    clients: [{ client_id: "console", client_secret: secret, redirect_uris: [callback] }],
    claims: { email: ["email", "email_verified"], profile: ["name", "preferred_username", "groups"] },
    features: { devInteractions: { enabled: false } },
    pkce: { required: () => true },
    findAccount: (_, id) => ({ accountId: id, claims: () => ({ sub: id, ...ACCOUNTS[id] }) }),
  });
  const protocol = provider.callback();

  async function interact(request, response) {
    const account = new URL(request.url, issuer).searchParams.get("account");
    if (account === null) {
      response.setHeader("Content-Type", "text/html");
      return response.end('<link rel="icon" href="data:,"><form><input name="account"><button>Continue</button></form>');
    }
    if (!ACCOUNTS[account]) return provider.interactionFinished(request, response, { error: "access_denied" });
    const grant = new provider.Grant({ accountId: account, clientId: "console" });
    grant.addOIDCScope("openid email profile");
    const result = { login: { accountId: account }, consent: { grantId: await grant.save() } };
    return provider.interactionFinished(request, response, result);
  }

  server.on("request", (request, response) =>
    (request.url.startsWith("/interaction/") ? interact : protocol)(request, response),
  );
  console.log(issuer);
});
