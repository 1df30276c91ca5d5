// Prints a token's claims if `jose` verifies it: node verify_token.js JWKS_URL ISSUER TOKEN
import { createRemoteJWKSet, jwtVerify } from "jose";

const [url, issuer, token] = process.argv.slice(2);
const options = { issuer, audience: "oncegate", typ: "oncegate-intent+jwt" };
const { payload } = await jwtVerify(token, createRemoteJWKSet(new URL(url)), options);
console.log(JSON.stringify(payload));
