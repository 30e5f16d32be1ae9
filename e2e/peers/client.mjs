// A client on the official TypeScript SDK. Its argument is 1 or 2, the SDK's major version. See README.md.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const require = createRequire(`${process.env.NODE_PATH}/`);
const modern = process.argv[2] === "2";
const sdk = modern
  ? require("@modelcontextprotocol/client")
  : Object.assign({}, ...["client/index", "client/sse", "client/streamableHttp", "types"].map((part) => require(`@modelcontextprotocol/sdk/${part}.js`)));
const { StdioClientTransport } = require(modern ? "@modelcontextprotocol/client/stdio" : "@modelcontextprotocol/sdk/client/stdio.js");
// Nothing listens there: the browser stops when it is sent to it.
const CALLBACK = "http://127.0.0.1:1/callback";
let client;
let asked = 0;
let progress = [];

const refreshing = (tokens) => ({ token: async () => tokens[0], onUnauthorized: async () => void tokens.shift() });

function signingIn() {
  const kept = {};
  const provider = { redirectUrl: CALLBACK, clientMetadata: { redirect_uris: [CALLBACK], client_name: "typescript" } };
  for (const name of ["clientInformation", "tokens", "codeVerifier", "discoveryState"]) {
    provider[name] = () => kept[name];
    provider[`save${name[0].toUpperCase()}${name.slice(1)}`] = (value) => void (kept[name] = value);
  }
  provider.redirectToAuthorization = async (url) => {
    while (!url.href.startsWith(CALLBACK)) url = new URL((await fetch(url, { redirect: "manual" })).headers.get("location"));
    provider.cameBack = url.searchParams;
  };
  return provider;
}

function transportTo(place, authProvider) {
  if (place.command) return new StdioClientTransport(place);
  const Transport = place.endsWith("/sse") ? sdk.SSEClientTransport : sdk.StreamableHTTPClientTransport;
  return new Transport(new URL(place), { authProvider });
}

async function obey(command) {
  progress = [];
  if (command.list) return client.listTools(command.cursor ? { cursor: command.cursor } : undefined);
  if (command.call) {
    const [request, options] = [{ name: command.call, arguments: command.arguments }, { timeout: command.timeout * 1000 }];
    if (command.progress) options.onprogress = (notice) => progress.push(notice.progress);
    return modern ? client.callTool(request, options) : client.callTool(request, undefined, options);
  }
  await client?.close();
  const provider = command.signIn ? signingIn() : command.tokens && refreshing(command.tokens);
  const transport = transportTo(command.open, provider);
  try {
    await connect(transport);
  } catch (error) {
    if (!provider?.cameBack) throw error;
    await transport.finishAuth(modern ? provider.cameBack : provider.cameBack.get("code"));
    await connect(transportTo(command.open, provider));
  }
  return {};
}

async function connect(transport) {
  client = new sdk.Client({ name: "typescript", version: "1" }, { capabilities: { elicitation: { form: {} } }, versionNegotiation: { mode: "auto" } });
  client.setRequestHandler(modern ? "elicitation/create" : sdk.ElicitRequestSchema, () => {
    asked += 1;
    return { action: "decline" };
  });
  await client.connect(transport);
}

for await (const line of createInterface({ input: process.stdin })) {
  const reply = await obey(JSON.parse(line)).then((result) => ({ result, asked, progress }), (error) => ({ error: String(error) }));
  console.log(JSON.stringify(reply));
}
process.exit();
