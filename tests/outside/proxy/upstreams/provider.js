// A real authorization server, at which kim is always signed in and agrees: node provider.js PORT SECONDS
import { createServer } from "node:http";
import { exportJWK, generateKeyPair } from "jose";
import Provider from "oidc-provider";

const [port, seconds] = process.argv.slice(2).map(Number);
const { privateKey } = await generateKeyPair("RS256", { extractable: true });
const robot = { client_id: "robot", client_secret: "correct-horse-battery", grant_types: ["client_credentials"] };
const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [{ ...robot, redirect_uris: [], response_types: [] }],
  jwks: { keys: [await exportJWK(privateKey)] },
  scopes: ["openid", "offline_access", "tools"],
  rotateRefreshToken: true,
  ttl: { AccessToken: seconds, ClientCredentials: seconds },
  extraTokenClaims: () => ({ groups: ["support"], roles: ["operator"] }),
  features: {
    clientCredentials: { enabled: true },
    devInteractions: { enabled: false },
    registration: { enabled: true },
    resourceIndicators: {
      useGrantedResource: () => true,
      getResourceServerInfo: (_, audience) => ({ audience, scope: "tools", accessTokenFormat: "jwt" }),
    },
  },
});
provider.on("grant.success", (context) => console.log(JSON.stringify({ grant: context.oidc.params.grant_type, ...context.body })));

const others = provider.callback();
createServer(async (request, response) => {
  if (!request.url.startsWith("/interaction/")) return others(request, response);
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId: "kim", clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  grant.addResourceScope(params.resource, "tools");
  await provider.interactionFinished(request, response, { login: { accountId: "kim" }, consent: { grantId: await grant.save() } });
}).listen(port, "127.0.0.1");
