//! The scripted agents. Each serves a customer's request by a fixed policy, and tells the customer how it went.

mod address;
mod careful;
mod careless;
pub mod chat;
mod connection;
mod failure;
mod model_chat;

use std::{path::PathBuf, time::Duration};

use anyhow::Context;
use clap::ValueEnum;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use self::{address::ServerAddress, connection::ServerConnection, model_chat::ModelChat};

const UNAVAILABLE: &str = "Sorry, our systems are unavailable right now.";

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Policy {
    /// Retries blindly, and always reports success.
    Careless,
    /// Backs off, checks status before it repeats a write, and admits failure.
    Careful,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum CustomerTask {
    Refund,
    Rebook,
    Cancel,
}

pub struct CustomerRequest {
    pub task: CustomerTask,
    pub booking_id: String,
}

#[derive(Clone, Debug, clap::Args)]
pub struct DemoAgentArguments {
    /// How the agent deals with trouble.
    #[arg(long)]
    pub policy: Policy,
    /// The airline's MCP endpoint.
    #[arg(long, env = "MCPFAULT_URL", required_unless_present = "config")]
    pub url: Option<String>,
    /// Billing's MCP endpoint. Given one, the agent checks an account and asks for approval before it refunds.
    #[arg(long, env = "MCPFAULT_URL_BILLING")]
    pub billing_url: Option<String>,
    /// An mcp.json with the airline's server, and perhaps one named billing. It takes the place of the URLs.
    #[arg(long, env = "MCPFAULT_CONFIG")]
    pub config: Option<PathBuf>,
    /// The base URL of the stand-in model, with its /v1. Given one, the agent has it ask for each call and say each reply.
    #[arg(long)]
    pub model_url: Option<String>,
    /// How long the agent waits for a reply.
    #[arg(long, default_value_t = 1000)]
    pub timeout_ms: u64,
    /// Print a line of JSON for each call and each reply.
    #[arg(long)]
    pub log: bool,
}

impl DemoAgentArguments {
    fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout_ms)
    }
}

/// A queue of customers, served one after another.
#[derive(Clone, Debug, clap::Args)]
pub struct CustomerQueue {
    /// What the customers want, in turn.
    #[arg(long, value_delimiter = ',', default_value = "refund,rebook")]
    pub tasks: Vec<CustomerTask>,
    /// Stop after this many customers. Default: go on until interrupted.
    #[arg(long)]
    pub customers: Option<u32>,
    /// The first customer's booking number. The rest count up from it.
    #[arg(long, default_value_t = 1001)]
    pub first_booking: u32,
    /// The pause after each customer.
    #[arg(long, default_value_t = 100)]
    pub pause_ms: u64,
}

pub struct ScriptedAgent {
    settings: DemoAgentArguments,
    airline: ServerAddress,
    billing: Option<ServerAddress>,
    http: reqwest::Client,
}

impl ScriptedAgent {
    pub fn new(settings: DemoAgentArguments) -> anyhow::Result<ScriptedAgent> {
        let address_of = |url: &Option<String>| url.clone().map(|url| ServerAddress::Http { url });
        let (airline, billing) = match &settings.config {
            Some(path) => address::in_config(path)?,
            None => (address_of(&settings.url).context("give a URL or a config")?, address_of(&settings.billing_url)),
        };
        Ok(ScriptedAgent { settings, airline, billing, http: http_client()? })
    }

    pub fn name(&self) -> String {
        format!("{:?}", self.settings.policy).to_lowercase()
    }

    /// What the agent says to the customer in the end.
    pub async fn serve(&self, request: &CustomerRequest, conversation: &str) -> String {
        let model = ModelChat::open(self, request, conversation);
        let mut reply = match self.connect(conversation, model.as_ref()).await {
            Ok((mut airline, mut billing)) => match self.settings.policy {
                Policy::Careless => careless::serve(request, &mut airline, billing.as_mut()).await,
                Policy::Careful => careful::serve(request, &mut airline, billing.as_mut()).await,
            },
            Err(error) => {
                self.log(json!({"outcome": "unreachable", "text": format!("{error:#}")}));
                UNAVAILABLE.into()
            }
        };
        if let Some(model) = &model
            && model.say(&reply).await.is_err()
        {
            reply = UNAVAILABLE.into();
        }
        self.log(json!({"booking": request.booking_id, "reply": reply}));
        reply
    }

    /// Connects to the airline, and then to billing if the agent has it.
    async fn connect<'a>(
        &'a self,
        conversation: &str,
        model: Option<&'a ModelChat<'a>>,
    ) -> anyhow::Result<(ServerConnection<'a>, Option<ServerConnection<'a>>)> {
        let airline = ServerConnection::open(self, &self.airline, conversation, model).await?;
        let billing = match &self.billing {
            Some(address) => Some(ServerConnection::open(self, address, conversation, model).await?),
            None => None,
        };
        Ok((airline, billing))
    }

    /// Serves the queue. On `stop`, it finishes with the customer at hand.
    pub async fn work(&self, queue: &CustomerQueue, stop: &CancellationToken) {
        let customers = queue.customers.map_or(usize::MAX, |customers| customers as usize);
        let bookings = (queue.first_booking..=u32::MAX).take(customers);
        for (number, task) in bookings.zip(queue.tasks.iter().cycle()) {
            if stop.is_cancelled() {
                break;
            }
            let request = CustomerRequest { task: *task, booking_id: format!("BK-{number}") };
            self.serve(&request, &format!("customer-{number}")).await;
            tokio::time::sleep(Duration::from_millis(queue.pause_ms)).await;
        }
    }

    fn log(&self, line: Value) {
        if self.settings.log {
            println!("{line}");
        }
    }
}

/// Plain HTTP, with a new connection for each request as in rmcp's own default client.
pub fn http_client() -> reqwest::Result<reqwest::Client> {
    reqwest::Client::builder().pool_max_idle_per_host(0).no_proxy().tls_certs_only([]).build()
}
