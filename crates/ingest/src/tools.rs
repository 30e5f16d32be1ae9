//! Asks an MCP server for its tools.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::Duration,
};

use anyhow::{Context, anyhow, bail, ensure};
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::{
    Peer, RoleClient,
    model::{ClientConfig, Implementation, PaginatedRequestParams, ProtocolVersion},
    service::{ClientInitializeError, ClientLifecycleMode, ClientServiceExt},
    transport::{
        IntoTransport, StreamableHttpClientTransport,
        streamable_http_client::{StreamableHttpClientTransportConfig, StreamableHttpError},
    },
};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::{net::unix::pipe, time::timeout};

use crate::redirects;

const LIST_TIMEOUT: Duration = Duration::from_secs(20);
/// A command such as `npx` may first have to download the server.
const START_TIMEOUT: Duration = Duration::from_secs(60);
const STUCK_CURSOR: &str = "its cursor does not move on, so its list may be incomplete";
const MAX_TOOLS: usize = 5000;
const MAX_PAGES: usize = 200;

#[derive(Serialize)]
pub struct ServerTools {
    pub name: String,
    pub tools: Vec<ToolDefinition>,
    /// For a server in the cluster: the labels of its pods, and its port.
    #[serde(skip)]
    pub pods: Option<(BTreeMap<String, String>, u16)>,
}

#[derive(Serialize)]
pub struct ToolDefinition {
    pub name: String,
    /// Whether it writes, if its annotations state that outright.
    pub writes: Option<bool>,
    pub description: String,
    pub arguments: Vec<String>,
    #[serde(skip)]
    pub idempotent: bool,
    #[serde(skip)]
    pub input_schema: Value,
}

/// A server's tools, as far as they could be listed.
pub struct Listing {
    pub tools: Vec<ToolDefinition>,
    pub warning: Option<&'static str>,
}

/// `headers` are written `Name: value`. `forwarded`: the URL is that of a port-forward, which no HTTP proxy can reach.
/// An error may quote the URL.
pub async fn list(url: &str, headers: &[String], forwarded: bool) -> anyhow::Result<Listing> {
    let headers: HashMap<_, _> = headers
        .iter()
        .map(|header| parse_header(header))
        .collect::<Option<_>>()
        .context("--header must be written 'Name: value'")?;
    let mut builder = reqwest::Client::builder()
        .default_headers(headers.into_iter().collect())
        .redirect(redirects::within_the_server());
    if forwarded {
        builder = builder.no_proxy();
    }
    if url.starts_with("http://") {
        // Plain HTTP must work on a machine that has no root certificates.
        builder = builder.tls_certs_only([]);
    }
    let http = builder.build()?;
    let transport =
        StreamableHttpClientTransport::with_client(http, StreamableHttpClientTransportConfig::with_uri(url));
    let lifecycle =
        ClientLifecycleMode::Auto { preferred_versions: vec![ProtocolVersion::LATEST], legacy_version: None };
    timeout(LIST_TIMEOUT, list_by(transport, lifecycle)).await.context("it did not answer in 20 s")?
}

fn parse_header(header: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = header.split_once(':')?;
    Some((HeaderName::try_from(name.trim()).ok()?, HeaderValue::try_from(value.trim()).ok()?))
}

/// How a stdio server is greeted. One that knows only the handshake may not survive any other first message.
#[derive(Clone, Copy)]
pub enum Greeting {
    Handshake,
    /// From revision 2026-07-28.
    Discovery,
}

pub async fn list_on_stdio(output: pipe::Receiver, input: pipe::Sender, greeting: Greeting) -> anyhow::Result<Listing> {
    let lifecycle = match greeting {
        Greeting::Handshake => ClientLifecycleMode::Initialize,
        Greeting::Discovery => ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] },
    };
    timeout(START_TIMEOUT, list_by((output, input), lifecycle)).await.context("it did not answer in 60 s")?
}

async fn list_by<E, A>(
    transport: impl IntoTransport<RoleClient, E, A>,
    lifecycle: ClientLifecycleMode,
) -> anyhow::Result<Listing>
where
    E: std::error::Error + Send + Sync + 'static,
{
    let config = ClientConfig::new(Default::default(), Implementation::new("mcpfault", env!("CARGO_PKG_VERSION")));
    let client = config.serve_with_lifecycle(transport, lifecycle).await.map_err(|error| anyhow!(cause(&error)))?;
    let listing = all_pages(&client).await;
    drop(client.cancel().await);
    listing
}

async fn all_pages(client: &Peer<RoleClient>) -> anyhow::Result<Listing> {
    let mut tools: Vec<ToolDefinition> = Vec::new();
    let mut names = HashSet::new();
    let mut cursors = HashSet::new();
    let mut cursor = None;
    for _ in 0..MAX_PAGES {
        let page = client.list_tools(Some(PaginatedRequestParams::default().with_cursor(cursor))).await;
        let page = page.map_err(|error| anyhow!("{error}"))?;
        for tool in &page.tools {
            if names.insert(tool.name.clone()) {
                tools.push(ToolDefinition::read(&json!(tool)));
            }
        }
        ensure!(tools.len() <= MAX_TOOLS, "it has more than {MAX_TOOLS} tools");
        cursor = page.next_cursor;
        let Some(next) = &cursor else { return Ok(Listing { tools, warning: None }) };
        let is_new = cursors.insert(next.clone());
        if !is_new {
            return Ok(Listing { tools, warning: Some(STUCK_CURSOR) });
        }
    }
    bail!("its list goes on for more than {MAX_PAGES} pages")
}

/// What went wrong, without the names of rmcp's own types.
fn cause(error: &ClientInitializeError) -> String {
    match error {
        ClientInitializeError::LegacyFallbackFailed { fallback, .. } => cause(fallback),
        ClientInitializeError::TransportError { error, .. } => match error.error.downcast_ref() {
            Some(StreamableHttpError::<reqwest::Error>::Client(error)) => {
                anyhow::Chain::new(error).next_back().map(ToString::to_string).unwrap_or_default()
            }
            _ if error.error.is::<std::io::Error>() => "it has closed its input".into(),
            _ => format!("{}; is that its MCP endpoint?", error.error),
        },
        other => other.to_string(),
    }
}

impl ToolDefinition {
    pub fn read(tool: &Value) -> ToolDefinition {
        let hints = &tool["annotations"];
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let writes = match hints["readOnlyHint"].as_bool() {
            Some(read_only) => Some(!read_only),
            None if hints["destructiveHint"] == true => Some(true),
            None => None,
        };
        let properties = tool["inputSchema"]["properties"].as_object();
        ToolDefinition {
            name: text(&tool["name"]),
            writes,
            description: text(&tool["description"]),
            arguments: properties.into_iter().flatten().map(|(name, _)| name.clone()).collect(),
            idempotent: hints["idempotentHint"] == true,
            input_schema: tool["inputSchema"].clone(),
        }
    }
}

/// Each name that several servers have, with those servers.
pub fn collisions(servers: &[ServerTools]) -> BTreeMap<&str, Vec<&str>> {
    let mut owners: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for server in servers {
        for tool in &server.tools {
            owners.entry(&tool.name).or_default().push(&server.name);
        }
    }
    owners.retain(|_, servers| {
        servers.dedup();
        servers.len() > 1
    });
    owners
}
