//! A client on rmcp. See ../README.md.

use std::{
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::Duration,
};

use anyhow::Context;
use rmcp::{
    ClientHandler, ErrorData, RoleClient,
    model::{ClientConfig, ElicitRequestParams, ElicitResult, ElicitationAction, Implementation, ProtocolVersion},
    service::{ClientLifecycleMode, ClientServiceExt, RequestContext, RunningService},
    transport::StreamableHttpClientTransport,
};
use serde_json::{Value, from_value, json};

static QUESTIONS_ASKED: AtomicU32 = AtomicU32::new(0);

struct DecliningClient;

impl ClientHandler for DecliningClient {
    fn get_info(&self) -> ClientConfig {
        ClientConfig::new(
            from_value(json!({"elicitation": {"form": {}}})).unwrap_or_default(),
            Implementation::new("rmcp", "1"),
        )
    }

    async fn create_elicitation(
        &self,
        _: ElicitRequestParams,
        _: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        QUESTIONS_ASKED.fetch_add(1, Relaxed);
        Ok(ElicitResult::new(ElicitationAction::Decline))
    }
}

async fn run_command(
    client: &mut Option<RunningService<RoleClient, DecliningClient>>,
    command: Value,
) -> anyhow::Result<Value> {
    if let Some(url) = command["open"].as_str() {
        let lifecycle =
            ClientLifecycleMode::Auto { preferred_versions: vec![ProtocolVersion::LATEST], legacy_version: None };
        *client =
            Some(DecliningClient.serve_with_lifecycle(StreamableHttpClientTransport::from_uri(url), lifecycle).await?);
        return Ok(json!({}));
    }
    let client = client.as_ref().context("not open")?;
    let Some(seconds) = command["timeout"].as_f64() else {
        // Only a call has a timeout, so this is `{"list": true}`.
        return Ok(json!(client.list_tools(None).await?));
    };
    let request = from_value(json!({"name": command["call"], "arguments": command["arguments"]}))?;
    let result = tokio::time::timeout(Duration::from_secs_f64(seconds), client.call_tool(request)).await;
    Ok(json!(result.context("timeout")??))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let mut client = None;
    for line in std::io::stdin().lines() {
        match run_command(&mut client, serde_json::from_str(&line?)?).await {
            Ok(result) => println!("{}", json!({"result": result, "asked": QUESTIONS_ASKED.load(Relaxed)})),
            Err(error) => println!("{}", json!({"error": format!("{error:#}")})),
        }
    }
    Ok(())
}
