// The official TypeScript client, which knows only a URL. It prints where to sign in, reads where the
// browser came back, and prints the result of a call: node mcp_sign_in.js URL REDIRECT TOOL
import { once } from "node:events";
import { createInterface } from "node:readline";
import { Client, StreamableHTTPClientTransport, UnauthorizedError } from "@modelcontextprotocol/client";

const [url, redirectUrl, name] = process.argv.slice(2);
const kept = {};
const authProvider = {
  redirectUrl,
  clientMetadata: { redirect_uris: [redirectUrl], token_endpoint_auth_method: "none" },
  clientInformation: () => kept.client,
  saveClientInformation: (client) => (kept.client = client),
  tokens: () => kept.tokens,
  saveTokens: (tokens) => (kept.tokens = tokens),
  codeVerifier: () => kept.verifier,
  saveCodeVerifier: (verifier) => (kept.verifier = verifier),
  redirectToAuthorization: (page) => console.log(page.href),
};
const transport = () => new StreamableHTTPClientTransport(new URL(url), { authProvider });
const client = new Client({ name: "test", version: "1" });
const first = transport();
await client.connect(first).catch(async (error) => {
  if (!(error instanceof UnauthorizedError)) throw error;
  const [back] = await once(createInterface({ input: process.stdin }), "line");
  await first.finishAuth(new URL(back).searchParams);
  await client.connect(transport());
});
console.log(JSON.stringify(await client.callTool({ name })));
await client.close();
