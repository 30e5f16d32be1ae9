//! What `make bench` needs to be faster than Python.

mod analysis;
mod client;
mod model;
mod server;
mod sidecars;

use clap::Parser;

#[derive(Parser)]
enum Command {
    /// Answers calls on a port of 127.0.0.1. The path is /json/BYTES, /structured/BYTES, /error/BYTES, /sse/BYTES or /open/0.
    /// /model/TOKENS/MILLISECONDS/chat/completions streams a model's answer, with that pause between its tokens.
    /// /calls says how many there have been. It speaks HTTP/1.1 and HTTP/2, and TLS with the key and certificate in a PEM file.
    Server { port: u16, identity: std::path::PathBuf },
    /// Calls that server at a steady rate, and prints each call's microseconds: for a prompt, to its first token.
    Paced {
        #[command(flatten)]
        client: client::LoadClient,
        per_second: u32,
        calls: u32,
    },
    /// Calls that server flat out, for as many seconds as each line of input says.
    Load {
        #[command(flatten)]
        client: client::LoadClient,
        at_once: usize,
    },
    /// Plays the sidecars of the pods in a JSON file of addresses and UIDs. Each line of input sets each pod's calls a second.
    Sidecars { pods: std::path::PathBuf },
    /// Analyses this many made-up calls of one kind, and prints the seconds that it took, with the report's totals.
    Analysis { traffic: analysis::TrafficPattern, calls: u64 },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Server { port, identity } => server::serve(port, &identity).await,
        Command::Paced { client, per_second, calls } => client.paced(per_second, calls).await,
        Command::Load { client, at_once } => client.flat_out(at_once).await,
        Command::Analysis { traffic, calls } => analysis::measure(traffic, calls),
        Command::Sidecars { pods } => sidecars::play(serde_json::from_slice(&std::fs::read(pods)?)?).await,
    }
}
