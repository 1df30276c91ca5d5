// node with_node_sdk.js CALL BASE_URL KEY VALUE: makes one call with a vendor's SDK, and prints what came of it.
import { Octokit } from "@octokit/rest";
import Stripe from "stripe";

const [call, baseUrl, key, value] = process.argv.slice(2);
const quiet = { debug() {}, info() {}, warn() {}, error() {} };
const github = new Octokit({ baseUrl, auth: key, log: quiet });
const repository = { owner: "shop", repo: "site" };

const calls = {
  refund() {
    const { hostname: host, port } = new URL(baseUrl);
    const stripe = new Stripe(key, { host, port, protocol: "http" });
    return stripe.refunds.create({ charge: "ch_18", amount: Number(value), metadata: { 0: "a&b" } });
  },
  async label() {
    return (await github.issues.create({ ...repository, title: "Broken", labels: [value] })).data;
  },
  pages() {
    return github.paginate(github.issues.listForRepo, repository);
  },
  async file() {
    return (await github.repos.getContent({ ...repository, path: value })).data;
  },
};

try {
  console.log(JSON.stringify({ answer: await calls[call]() }));
} catch (error) {
  console.log(JSON.stringify({ error: error.message }));
}
