// A client on the official TypeScript SDK. Its argument is 1 or 2, the SDK's major version. See README.md.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const require = createRequire(`${process.env.NODE_PATH}/`);
const modern = process.argv[2] === "2";
const sdk = modern
  ? require("@modelcontextprotocol/client")
  : Object.assign({}, ...["client/index", "client/sse", "client/streamableHttp", "types"].map((part) => require(`@modelcontextprotocol/sdk/${part}.js`)));
let client;
let asked = 0;
let progress = [];

const refreshing = (tokens) => ({ token: async () => tokens[0], onUnauthorized: async () => void tokens.shift() });

async function obey(command) {
  progress = [];
  if (command.list) return client.listTools(command.cursor ? { cursor: command.cursor } : undefined);
  if (command.call) {
    const [request, options] = [{ name: command.call, arguments: command.arguments }, { timeout: command.timeout * 1000 }];
    if (command.progress) options.onprogress = (notice) => progress.push(notice.progress);
    return modern ? client.callTool(request, options) : client.callTool(request, undefined, options);
  }
  await client?.close();
  client = new sdk.Client({ name: "typescript", version: "1" }, { capabilities: { elicitation: { form: {} } }, versionNegotiation: { mode: "auto" } });
  client.setRequestHandler(modern ? "elicitation/create" : sdk.ElicitRequestSchema, () => {
    asked += 1;
    return { action: "decline" };
  });
  const Transport = command.open.endsWith("/sse") ? sdk.SSEClientTransport : sdk.StreamableHTTPClientTransport;
  await client.connect(new Transport(new URL(command.open), { authProvider: command.tokens && refreshing(command.tokens) }));
  return {};
}

for await (const line of createInterface({ input: process.stdin })) {
  const reply = await obey(JSON.parse(line)).then((result) => ({ result, asked, progress }), (error) => ({ error: String(error) }));
  console.log(JSON.stringify(reply));
}
process.exit();
