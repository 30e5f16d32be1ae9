//! What `make bench` needs to be faster than Python.

mod analysis;
mod paced;
mod server;
mod sidecars;

use clap::Parser;

#[derive(Parser)]
enum Command {
    /// Answers calls on a port of 127.0.0.1. The path is /json/BYTES, /structured/BYTES, /error/BYTES, /sse/BYTES or /open/0.
    /// /calls says how many there have been.
    Server { port: u16 },
    /// Calls that server at a steady rate, and prints each call's microseconds.
    Paced { port: u16, per_second: u32, seconds: u32 },
    /// Plays the sidecars of the pods in a JSON file of addresses and UIDs. Each line of input sets each pod's calls a second.
    Sidecars { pods: std::path::PathBuf },
    /// Analyses this many made-up calls of one kind, and prints the seconds that it took, with the report's totals.
    Analysis { traffic: analysis::Traffic, calls: u64 },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Server { port } => server::serve(port).await,
        Command::Paced { port, per_second, seconds } => paced::call(port, per_second, seconds).await,
        Command::Analysis { traffic, calls } => analysis::measure(traffic, calls),
        Command::Sidecars { pods } => sidecars::play(serde_json::from_slice(&std::fs::read(pods)?)?).await,
    }
}
