//! An agent's connection to one MCP server for one customer, with a log of what it saw.

use std::{collections::HashMap, process::Stdio, time::Duration};

use anyhow::Context;
use rmcp::{
    ClientHandler, ErrorData, RoleClient,
    model::{
        CallToolRequestParams, CallToolResult, ClientConfig, ElicitRequestParams, ElicitResult, Implementation,
        ProtocolVersion,
    },
    service::{ClientLifecycleMode, ClientServiceExt, RequestContext, RunningService},
    transport::{
        StreamableHttpClientTransport,
        streamable_http_client::{StreamableHttpClientTransportConfig, StreamableHttpError},
    },
};
use serde_json::{Value, json};

use super::{ScriptedAgent, address::ServerAddress, failure::CallFailure, model_chat::ModelChat};

/// A successful result, as a model would be shown it.
#[derive(Clone, Debug, Default)]
pub struct ToolOutput {
    pub text: String,
    /// The first text as JSON, or null if it is not.
    pub data: Value,
}

pub struct ServerConnection<'a> {
    agent: &'a ScriptedAgent,
    model: Option<&'a ModelChat<'a>>,
    client: RunningService<RoleClient, ConfirmingClient>,
    pub tools: Vec<String>,
    /// How often each request has been sent since it last succeeded.
    attempts: HashMap<String, u32>,
}

/// Confirms whatever it is asked, as the customer who made the request would.
struct ConfirmingClient {
    name: String,
}

impl ClientHandler for ConfirmingClient {
    fn get_info(&self) -> ClientConfig {
        let capabilities = serde_json::from_value(json!({"elicitation": {"form": {}}})).unwrap_or_default();
        ClientConfig::new(capabilities, Implementation::new(&self.name, env!("CARGO_PKG_VERSION")))
    }

    async fn create_elicitation(
        &self,
        _: ElicitRequestParams,
        _: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        serde_json::from_value(json!({"action": "accept", "content": {"confirm": true}}))
            .map_err(|error| ErrorData::internal_error(error.to_string(), None))
    }
}

impl<'a> ServerConnection<'a> {
    pub async fn open(
        agent: &'a ScriptedAgent,
        address: &ServerAddress,
        conversation: &str,
        model: Option<&'a ModelChat<'a>>,
    ) -> anyhow::Result<ServerConnection<'a>> {
        let lifecycle =
            ClientLifecycleMode::Auto { preferred_versions: vec![ProtocolVersion::LATEST], legacy_version: None };
        let handler = ConfirmingClient { name: agent.name() };
        let open = async {
            let client = match address {
                ServerAddress::Http { url } => {
                    let headers = HashMap::from([("x-conversation-id".parse()?, conversation.parse()?)]);
                    let config = StreamableHttpClientTransportConfig::with_uri(url.as_str()).custom_headers(headers);
                    let transport = StreamableHttpClientTransport::with_client(agent.http.clone(), config);
                    handler.serve_with_lifecycle(transport, lifecycle).await?
                }
                ServerAddress::Stdio { command, args, env } => {
                    let mut command = tokio::process::Command::new(command);
                    let server = command.args(args).envs(env).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
                    let pipes = server.stdout.zip(server.stdin).context("the server has no pipes")?;
                    handler.serve_with_lifecycle(pipes, lifecycle).await?
                }
            };
            let tools = client.list_all_tools().await?.into_iter().map(|tool| tool.name.into_owned()).collect();
            Ok(ServerConnection { agent, model, client, tools, attempts: HashMap::new() })
        };
        tokio::time::timeout(agent.settings.timeout().max(Duration::from_secs(5)), open).await?
    }

    pub async fn call(&mut self, tool: &str, arguments: &Value) -> Result<ToolOutput, CallFailure> {
        if let Some(model) = self.model {
            model.ask_for(tool, arguments).await?;
        }
        let request = CallToolRequestParams::new(tool.to_owned())
            .with_arguments(arguments.as_object().cloned().unwrap_or_default());
        let answer = match tokio::time::timeout(self.agent.settings.timeout(), self.client.call_tool(request)).await {
            Err(_) => Err(CallFailure::NoReply),
            Ok(Err(error)) => Err(failure_of(&error)),
            Ok(Ok(result)) => output_of(&result),
        };
        self.take_note(tool, arguments, &answer);
        answer
    }

    /// Logs what came back, and shows it to the model.
    fn take_note(&mut self, tool: &str, arguments: &Value, answer: &Result<ToolOutput, CallFailure>) {
        let mut request = arguments.as_object().cloned().unwrap_or_default();
        // The careless agent rewords its note on each attempt at the same request.
        request.remove("note");
        let key = format!("{tool} {request:?}");
        let attempt = self.attempts.remove(&key).unwrap_or(0) + 1;
        if answer.is_err() {
            self.attempts.insert(key, attempt);
        }
        let (outcome, text) = match answer {
            Ok(answer) => ("ok", answer.text.as_str()),
            Err(CallFailure::NoReply) => ("no_reply", ""),
            Err(CallFailure::Refused { message, .. }) => ("error", message.as_str()),
            Err(CallFailure::UnknownTool) => ("unknown_tool", ""),
        };
        if let Some(model) = self.model {
            model.show(&if answer.is_ok() { text.into() } else { format!("Error ({outcome}): {text}") });
        }
        self.agent
            .log(json!({"tool": tool, "arguments": arguments, "attempt": attempt, "outcome": outcome, "text": text}));
    }
}

fn output_of(result: &CallToolResult) -> Result<ToolOutput, CallFailure> {
    let texts: Vec<&str> = result.content.iter().filter_map(|block| Some(block.as_text()?.text.as_str())).collect();
    let text = texts.join("\n");
    if result.is_error == Some(true) {
        return Err(CallFailure::Refused { message: text, retry_after: None });
    }
    let data = texts.first().and_then(|first| serde_json::from_str(first).ok()).unwrap_or_default();
    Ok(ToolOutput { text, data })
}

fn failure_of(error: &rmcp::ServiceError) -> CallFailure {
    match error {
        rmcp::ServiceError::McpError(error) => {
            if error.message.to_lowercase().contains("unknown tool") || error.message.contains("tool not found") {
                return CallFailure::UnknownTool;
            }
            CallFailure::Refused { message: error.message.to_string(), retry_after: None }
        }
        rmcp::ServiceError::TransportSend(error) => {
            let Some(StreamableHttpError::<reqwest::Error>::HttpStatus(refusal)) = error.error.downcast_ref() else {
                return CallFailure::NoReply;
            };
            let seconds = refusal.retry_after.as_ref().and_then(|seconds| seconds.parse().ok());
            CallFailure::Refused {
                message: format!("HTTP {}", refusal.status),
                retry_after: seconds.map(Duration::from_secs),
            }
        }
        _ => CallFailure::NoReply,
    }
}
