//! The stdio transport: one process of a server, and the agent that started it. Each line is a message or a batch.
//!
//! To the engine it is much like HTTP+SSE: each line from the agent is a request, and all replies come on one stream. A line
//! goes on as the bytes that it came in, unless a fault changes it.

mod lines;
mod session;
mod to_agent;
mod to_server;

use std::{io, os::fd::OwnedFd, sync::Arc};

use tokio::{sync::mpsc, task::JoinHandle};

use self::{
    lines::{LineReader, LineWriter},
    session::StdioSession,
    to_agent::ToAgent,
    to_server::ToServer,
};
use crate::{hub::Proxy, net::stdio_backchannel::StdioBackchannel};

/// Our ends. Each may be a pipe, a socket, a terminal or a file.
pub struct Pipes {
    pub from_agent: OwnedFd,
    pub to_agent: OwnedFd,
    pub to_server: OwnedFd,
    pub from_server: OwnedFd,
}

/// Who ended a session.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EndedBy {
    Agent,
    /// The server, a fault or the proxy. The agent may have had more to do.
    Other,
}

/// What we read from one process, and what we write to it.
struct LinePipes {
    input: LineReader,
    output: LineWriter,
}

/// Relays in a task of its own, until the server's output ends or the proxy has drained. All four pipes are then
/// closed.
pub fn serve(proxy: &Arc<Proxy>, pipes: Pipes) -> io::Result<JoinHandle<EndedBy>> {
    let agent = LinePipes {
        input: LineReader::new(pipes.from_agent, &proxy.request_budget)?,
        output: LineWriter::new(pipes.to_agent)?,
    };
    let server = LinePipes {
        input: LineReader::new(pipes.from_server, &proxy.budget)?,
        output: LineWriter::new(pipes.to_server)?,
    };
    Ok(proxy.connections.spawn(proxy.requests.track_future(relay(proxy.clone(), agent, server))))
}

async fn relay(proxy: Arc<Proxy>, agent: LinePipes, server: LinePipes) -> EndedBy {
    let (backchannel, own_messages) = StdioBackchannel::new();
    let session = StdioSession::open(&proxy, backchannel);
    let (side_sender, side_channels) = mpsc::unbounded_channel();
    let to_server = async {
        ToServer::new(&session, server.output, side_sender).run(agent.input, own_messages).await;
        session.server_input_closed.cancel();
        std::future::pending().await
    };
    tokio::select! {
        () = to_server => {}
        () = ToAgent::new(&session, agent.output).run(server.input, side_channels) => {}
    }
    session.backchannel.hang_up();
    if session.agent_left.is_cancelled() && !session.cut.is_cancelled() { EndedBy::Agent } else { EndedBy::Other }
}
