// An OpenID provider on loopback, with a few accounts and no passwords. It prints its address once it listens.
import { createServer } from "node:http";
import Provider from "oidc-provider";

// As "adfs", it puts every claim in the ID token, and refuses UserInfo.
const [callback, secret, manner] = process.argv.slice(2);
const ACCOUNTS = {
  listed: { email: "Listed@Bank.example", email_verified: true, name: "Listed Reviewer" },
  grouped: { email: "grouped@bank.example", email_verified: true, groups: ["staff", "model-risk"] },
  auditor: { email: "auditor@firm.example", email_verified: true },
  author: { email: "t.r@bank.example", email_verified: true, preferred_username: "trainer", groups: ["model-risk"] },
  unverified: { email: "listed@bank.example", email_verified: false },
  stranger: { email: "listed@elsewhere.example", email_verified: true, groups: ["staff"] },
  principal: { upn: "p.n@bank.example", groups: ["model-risk"] },
  ungrouped: { upn: "listed@bank.example" },
  crowded: { upn: "c@bank.example", _claim_names: { groups: "src1" }, _claim_sources: { src1: {} } },
};

const server = createServer().listen(0, "127.0.0.1", () => {
  const issuer = `http://127.0.0.1:${server.address().port}`;
  const provider = new Provider(issuer, {
    clients: [{ client_id: "console", client_secret: secret, redirect_uris: [callback] }],
    claims: { email: ["email", "email_verified"], profile: ["name", "preferred_username", "upn", "groups"] },
    conformIdTokenClaims: manner !== "adfs",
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

  server.on("request", (request, response) => {
    if (manner === "adfs" && request.url === "/me") return response.writeHead(401).end();
    return (request.url.startsWith("/interaction/") ? interact : protocol)(request, response);
  });
  console.log(issuer);
});
