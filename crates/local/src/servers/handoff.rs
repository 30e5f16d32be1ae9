//! How a run gets between an agent and a stdio server that the agent starts.
//!
//! The copy of the config has the agent start us. We hand our standard input and output to the run, over a Unix socket, and
//! then become the server, on new pipes that lead to the run. So the server has the process id, environment, directory,
//! standard error, signals and exit status that it would have had.

use std::{
    fs::File,
    io::{self, IoSlice, IoSliceMut, Read},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{self, process::CommandExt},
    },
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use mcpfault_proxy::{Proxy, stdio::Pipes};
use rustix::{
    io::{FdFlags, fcntl_setfd},
    net::{
        RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
        recvmsg, sendmsg,
    },
};
use tokio::{
    io::{AsyncWriteExt, Interest},
    net::{UnixListener, UnixStream},
};

use crate::process::streams;

/// The command of ours that calls `become_server`.
pub const COMMAND: &str = "stdio-server";
const GREETING_TIMEOUT: Duration = Duration::from_secs(5);
const WARDEN_TIMEOUT: Duration = Duration::from_secs(3);
const ACCEPT_AGAIN_AFTER: Duration = Duration::from_millis(100);
const MESSAGE_SPACE: usize = rustix::cmsg_space!(ScmRights(4));

/// Makes new pipes for a server. Returns the four ends that the relay needs, and then the server's standard input and
/// output.
pub fn pipes() -> io::Result<(Pipes, io::PipeReader, io::PipeWriter)> {
    let (servers_input, to_server) = io::pipe()?;
    let (from_server, servers_output) = io::pipe()?;
    let pipes = Pipes {
        from_agent: io::stdin().as_fd().try_clone_to_owned()?,
        to_agent: io::stdout().as_fd().try_clone_to_owned()?,
        to_server: to_server.into(),
        from_server: from_server.into(),
    };
    Ok((pipes, servers_input, servers_output))
}

/// Replaces this process with the server, and so returns only if that fails. With no run to hand over to, the server
/// talks to the agent directly. `warn` is told of that, unless the run is simply over.
pub fn become_server(socket: &Path, words: &[String], warn: impl Fn(io::Error)) -> io::Error {
    let mut server = streams::command(words, &[]);
    match hand_over(socket) {
        Ok((input, output)) => {
            server.stdin(input).stdout(output);
        }
        Err(_) if is_gone_soon(socket) => {}
        Err(error) => warn(error),
    }
    server.exec()
}

/// A socket that is there and does not answer may be a killed run's. Its agent must get no unguarded server in the moment
/// before the warden ends it. The warden removes the socket last.
fn is_gone_soon(socket: &Path) -> bool {
    let deadline = Instant::now() + WARDEN_TIMEOUT;
    while socket.exists() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(10));
    }
    !socket.exists()
}

/// Beside a run's socket, the link to the stand-in for its server.
pub fn stand_in_link(socket: &Path) -> PathBuf {
    socket.with_extension("to")
}

/// The relay has its own copies of these pipes. Ours must be closed for the agent to see it when the relay closes those.
pub fn close_our_stdio() -> io::Result<()> {
    let dev_null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&dev_null)?;
    Ok(rustix::stdio::dup2_stdout(&dev_null)?)
}

/// Gives the run our standard input and output, and returns the server's.
pub fn hand_over(socket: &Path) -> io::Result<(io::PipeReader, io::PipeWriter)> {
    let mut run = unix::net::UnixStream::connect(socket)?;
    // The run speaks first. Pipes that were left waiting in the socket would be taken up after we had given up on it.
    run.set_read_timeout(Some(GREETING_TIMEOUT))?;
    run.read_exact(&mut [0])?;
    let (ours, input, output) = pipes()?;
    let fds = [&ours.from_agent, &ours.to_agent, &ours.to_server, &ours.from_server].map(AsFd::as_fd);
    let mut space = [MaybeUninit::uninit(); MESSAGE_SPACE];
    let mut message = SendAncillaryBuffer::new(&mut space);
    message.push(SendAncillaryMessage::ScmRights(&fds));
    sendmsg(&run, &[IoSlice::new(&[0])], &mut message, SendFlags::empty())?;
    Ok((input, output))
}

/// Has the proxy serve each server that is started, until dropped.
pub async fn accept(proxy: Arc<Proxy>, listener: UnixListener) {
    loop {
        let Ok((server, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_AGAIN_AFTER).await;
            continue;
        };
        let proxy = proxy.clone();
        tokio::spawn(async move { mcpfault_proxy::stdio::serve(&proxy, take_over(server).await?) });
    }
}

async fn take_over(mut server: UnixStream) -> io::Result<Pipes> {
    server.write_all(&[0]).await?;
    let fds = server.async_io(Interest::READABLE, || receive(&server)).await?;
    for fd in &fds {
        fcntl_setfd(fd, FdFlags::CLOEXEC)?;
    }
    let [from_agent, to_agent, to_server, from_server] = fds.try_into().map_err(|_| io::ErrorKind::InvalidData)?;
    Ok(Pipes { from_agent, to_agent, to_server, from_server })
}

fn receive(server: &UnixStream) -> io::Result<Vec<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); MESSAGE_SPACE];
    let mut messages = RecvAncillaryBuffer::new(&mut space);
    recvmsg(server, &mut [IoSliceMut::new(&mut [0])], &mut messages, RecvFlags::empty())?;
    let mut fds = Vec::new();
    for message in messages.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            fds.extend(rights);
        }
    }
    Ok(fds)
}
