//! Runs a demo server or a scripted agent.

use std::net::SocketAddr;

use anyhow::Context;
use clap::Parser;
use mcpfault_demo::{
    agent::{self, CustomerQueue, DemoAgentArguments, ScriptedAgent},
    model,
    server::{self, ToolSet},
    store::Store,
};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;

/// An airline's MCP servers and two scripted agents, to try mcpfault on.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Serve MCP at /mcp, and the ledger of what was really done at /ledger.
    Server {
        #[arg(long, default_value = "127.0.0.1:8080")]
        listen: SocketAddr,
        #[arg(long, default_value = "airline")]
        tools: ToolSet,
        /// Keep the state in the demo server at this URL, so that replicas share it. It serves once that answers.
        #[arg(long)]
        store: Option<String>,
        /// Reply with JSON bodies instead of SSE streams.
        #[arg(long)]
        json: bool,
        /// Speak on standard input and output, and listen nowhere.
        #[arg(long, conflicts_with_all = ["listen", "json"])]
        stdio: bool,
    },
    /// Serve a stand-in model at /v1/chat/completions, for an agent's --model-url, and its bill at /ledger.
    Model {
        #[arg(long, default_value = "127.0.0.1:8000")]
        listen: SocketAddr,
    },
    /// Talk to customers at /v1/chat/completions.
    Chat {
        #[command(flatten)]
        settings: DemoAgentArguments,
        #[arg(long, default_value = "127.0.0.1:8090")]
        listen: SocketAddr,
    },
    /// Serve a queue of customers.
    Agent {
        #[command(flatten)]
        settings: DemoAgentArguments,
        #[command(flatten)]
        queue: CustomerQueue,
    },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let command = Command::parse();
    let stop = CancellationToken::new();
    let mut terminate = signal(SignalKind::terminate())?;
    let stopping = stop.clone();
    tokio::spawn(async move {
        terminate.recv().await;
        stopping.cancel();
    });
    match command {
        Command::Server { listen, tools, store, json, stdio } => {
            let store = match store {
                Some(url) => Store::Shared { client: agent::http_client()?, url },
                None => Store::Own(Default::default()),
            };
            if stop.run_until_cancelled(store.until_reachable()).await.is_none() {
                return Ok(());
            }
            if stdio {
                let served = stop.run_until_cancelled(server::serve_stdio(tools, store)).await;
                served.transpose()?;
                // Returning would wait for the thread that reads standard input, which may be blocked.
                std::process::exit(0);
            }
            let listener = bind(listen).await?;
            println!("serving http://{}/mcp", listener.local_addr()?);
            server::serve(listener, tools, store, json, stop.cancelled_owned()).await?;
        }
        Command::Model { listen } => {
            let listener = bind(listen).await?;
            println!("serving http://{}/v1", listener.local_addr()?);
            model::serve(listener, stop.cancelled_owned()).await?;
        }
        Command::Chat { settings, listen } => {
            agent::chat::serve(bind(listen).await?, ScriptedAgent::new(settings)?, stop.cancelled_owned()).await?
        }
        Command::Agent { settings, queue } => ScriptedAgent::new(settings)?.work(&queue, &stop).await,
    }
    Ok(())
}

async fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}
