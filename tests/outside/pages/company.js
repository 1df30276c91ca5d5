// A company's real OpenID provider: node company.js PORT REDIRECT FILE
// FILE says who is at the browser, which accounts there are, and how to spoil the next ID tokens.
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { SignJWT, decodeJwt, exportJWK, generateKeyPair } from "jose";
import Provider from "oidc-provider";

const [port, redirect, file] = process.argv.slice(2);
const state = () => JSON.parse(readFileSync(file, "utf8"));
const { privateKey } = await generateKeyPair("RS256", { extractable: true });
const sign = (claims) => new SignJWT(claims).setProtectedHeader({ alg: "RS256" }).sign(privateKey);
const gate = { client_id: "gate", client_secret: "correct-horse-battery", redirect_uris: [redirect] };
const issuer = `http://127.0.0.1:${port}`;
const provider = new Provider(issuer, {
  clients: [{ ...gate, grant_types: ["authorization_code", "refresh_token"] }],
  jwks: { keys: [await exportJWK(privateKey)] },
  claims: { email: ["email", "email_verified"], groups: ["groups"] },
  findAccount: (_, sub) => state().accounts[sub] && { accountId: sub, claims: () => ({ sub, ...state().accounts[sub] }) },
  rotateRefreshToken: true,
  features: { devInteractions: { enabled: false } },
});
provider.use(async (context, next) => {
  await next();
  const { spoil } = state();
  if (spoil && context.body?.id_token) context.body.id_token = await sign({ ...decodeJwt(context.body.id_token), ...spoil });
});

const others = provider.callback();
createServer(async (request, response) => {
  const sub = state().at_browser;
  if (request.url === "/bearer") {
    return response.end(await sign({ iss: issuer, aud: "api", exp: Date.now() / 1000 + 3600, sub, ...state().accounts[sub] }));
  }
  if (!request.url.startsWith("/interaction/")) return others(request, response);
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId: sub, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  await provider.interactionFinished(request, response, { login: { accountId: sub }, consent: { grantId: await grant.save() } });
}).listen(port, "127.0.0.1");
