// Asks a model through its maker's own TypeScript SDK. See README.md.
import { createRequire } from "node:module";

const require = createRequire(`${process.env.NODE_PATH}/`);
const { Anthropic } = require("@anthropic-ai/sdk");
const { GoogleGenAI } = require("@google/genai");
const { OpenAI } = require("openai");

const model = "scripted-echo";
const name = "issue_refund";
const parameters = { type: "object", properties: { order_id: { type: "string" } } };
// Each client takes its base URL from its maker's variable.
const settings = { apiKey: "sk-SECRET", maxRetries: 0 };

function ask(api, text, stream) {
  const messages = [{ role: "user", content: text }];
  if (api === "chat") {
    const usage = stream ? { stream_options: { include_usage: true } } : {};
    const tools = [{ type: "function", function: { name, parameters } }];
    return new OpenAI(settings).chat.completions.create({ model, messages, tools, stream, ...usage });
  }
  if (api === "responses") {
    return new OpenAI(settings).responses.create({ model, input: text, tools: [{ type: "function", name, parameters }], stream });
  }
  if (api === "messages") {
    return new Anthropic(settings).messages.create({ model, messages, tools: [{ name, input_schema: parameters }], max_tokens: 100, stream });
  }
  const { models } = new GoogleGenAI({ apiKey: settings.apiKey });
  const request = { model, contents: text, config: { tools: [{ functionDeclarations: [{ name, parameters }] }] } };
  return stream ? models.generateContentStream(request) : models.generateContent(request);
}

for (const [api, text, stream] of JSON.parse(process.argv[2])) {
  try {
    const answer = await ask(api, text, stream);
    const parts = stream ? await Array.fromAsync(answer) : [answer];
    console.log(JSON.stringify({ result: parts.map(({ sdkHttpResponse, ...part }) => part) }));
  } catch (error) {
    console.log(JSON.stringify({ error: error.constructor.name, message: error.message }));
  }
}
