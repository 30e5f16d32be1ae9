//! Stands in for a stdio server. The process that the agent has started for it only relays lines to us, over a Unix socket.

use std::{
    io::{self, Read, Write},
    net::Shutdown,
    os::unix,
    path::Path,
    sync::Arc,
};

use futures::FutureExt;
use mcpfault_wire::envelope::{self, Text};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    sync::mpsc,
};

use super::{
    real::{Caller, Launch, Origin, Reply},
    run::{RunState, id_of},
};
use crate::servers::handoff;

/// The whole life of that process. `run_socket` leads to the run's proxy, and `words` are the real server's command.
pub fn relay(run_socket: &Path, words: &[String]) -> io::Result<()> {
    let mut stand_in = unix::net::UnixStream::connect(handoff::stand_in_link(run_socket))?;
    let (mut input, mut output) = handoff::hand_over(run_socket)?;
    handoff::close_our_stdio()?;
    let launch =
        Launch { words: words.into(), environment: std::env::vars_os().collect(), directory: std::env::current_dir()? };
    stand_in.write_all((serde_json::to_string(&launch)? + "\n").as_bytes())?;
    let mut to_stand_in = stand_in.try_clone()?;
    std::thread::spawn(move || {
        _ = copy(&mut input, &mut to_stand_in);
        _ = to_stand_in.shutdown(Shutdown::Write);
    });
    _ = copy(&mut stand_in, &mut output);
    Ok(())
}

/// With their types in sight, `io::copy` would splice them. That locks the pipe, against the proxy too, for as long as it waits.
fn copy(from: &mut dyn Read, to: &mut dyn Write) -> io::Result<u64> {
    io::copy(from, to)
}

/// The future serves each process that the run starts for this server.
pub(super) fn listen(socket: &Path, run: Arc<RunState>, server: usize) -> io::Result<impl Future<Output = ()> + use<>> {
    let listener = UnixListener::bind(socket)?;
    Ok(async move {
        while let Ok((process, _)) = listener.accept().await {
            tokio::spawn(serve(process, run.clone(), server));
        }
    })
}

async fn serve(process: UnixStream, run: Arc<RunState>, server: usize) -> io::Result<()> {
    let (input, mut output) = process.into_split();
    let mut lines = BufReader::new(input).split(b'\n');
    let launch = serde_json::from_slice(&lines.next_segment().await?.unwrap_or_default())?;
    let (to_agent, mut outgoing) = mpsc::unbounded_channel::<String>();
    let caller = Caller { origin: Origin::Stdio(Arc::new(launch)), to_agent: to_agent.downgrade() };
    // This ends, and the process with it, once its input has ended and each request has been dealt with.
    tokio::spawn(async move {
        while let Some(message) = outgoing.recv().await {
            output.write_all((message + "\n").as_bytes()).await?;
        }
        io::Result::Ok(())
    });
    while let Some(line) = lines.next_segment().await? {
        if let Ok(line) = Text::of(line.into()) {
            take_messages(&line, &run, server, &caller, &to_agent);
        }
    }
    Ok(())
}

/// For a transport on which all replies come on one stream. Whatever the recording has is answered in order, and at once.
pub(super) fn take_messages(
    body: &Text,
    run: &Arc<RunState>,
    server: usize,
    caller: &Caller,
    to_agent: &mpsc::UnboundedSender<String>,
) {
    let Ok((messages, _)) = envelope::messages(body) else { return };
    for message in messages {
        let (run, caller, to_agent, text) = (run.clone(), caller.clone(), to_agent.clone(), message.text.to_owned());
        let mut answering = Box::pin(async move {
            if let Some(Reply::Answered(answer)) = run.receive(server, &caller, &text).await {
                _ = to_agent.send(answer.message(id_of(&text)));
            }
        });
        if answering.as_mut().now_or_never().is_none() {
            tokio::spawn(answering);
        }
    }
}
