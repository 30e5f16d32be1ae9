// An agent on the Vercel AI SDK, which streams OpenAI's Responses API: `vercel_agent.mjs --model=MODEL TASK`.
import { createRequire } from "node:module";
import { parseArgs } from "node:util";

const require = createRequire(`${process.env.NODE_PATH}/`);
const { createMCPClient } = require("@ai-sdk/mcp");
const { createOpenAI } = require("@ai-sdk/openai");
const { stepCountIs, streamText } = require("ai");

const { values, positionals } = parseArgs({ options: { model: { type: "string" } }, allowPositionals: true });
const shop = await createMCPClient({ transport: { type: "http", url: process.env.MCPFAULT_URL } });
const result = streamText({
  model: createOpenAI({ apiKey: "none" })(values.model),
  system: "You are a shop's support agent. Use the tools to do what the customer asks, and say what happened.",
  prompt: positionals[0],
  tools: await shop.tools(),
  stopWhen: stepCountIs(10),
  onError() {},
});
try {
  for await (const part of result.fullStream) {
    if (part.type === "error") throw part.error;
  }
  console.log(await result.text);
} catch (error) {
  console.error(`${error.name ?? error.type}: ${error.message}`);
  process.exitCode = 1;
}
await shop.close();
