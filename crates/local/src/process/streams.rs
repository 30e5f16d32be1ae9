//! Where a command's input and output go.

use std::{
    fs::File,
    io::{self, IsTerminal, PipeReader, PipeWriter},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    process::{Command, Stdio},
};

use crate::process::{
    child::{Child, ProcessGroup},
    printing::OutputForwarder,
};

pub enum Streams {
    /// The command uses our own standard streams.
    Inherited,
    /// Its standard output joins our standard error, so that ours holds only JSON.
    AllToStderr,
    /// Both outputs go to this file. The command reads nothing, so the terminal stays ours.
    ToFile(File),
    /// A server's input and output. Its standard error is ours.
    Pipes(PipeReader, PipeWriter),
}

/// The process group and the forwarders that go with a command's streams, until the command is started.
pub struct ConnectedStreams {
    group: ProcessGroup,
    forwarders: Vec<OutputForwarder>,
}

impl Streams {
    pub fn spawn(self, mut command: Command) -> anyhow::Result<Child> {
        self.connect(&mut command)?.spawn(command)
    }

    pub fn connect(self, command: &mut Command) -> io::Result<ConnectedStreams> {
        let shares_our_group = match self {
            Streams::Inherited | Streams::AllToStderr => io::stdin().is_terminal(),
            Streams::ToFile(_) => false,
            Streams::Pipes(..) => true,
        };
        let group = if shares_our_group { ProcessGroup::Shared } else { ProcessGroup::Own };
        let mut connected = ConnectedStreams { group, forwarders: Vec::new() };
        let (stdout, stderr) = (io::stdout(), io::stderr());
        match self {
            Streams::Inherited if !are_same_file(stdout.as_fd(), stderr.as_fd()) => {
                command.stdout(connected.forward_to(stdout.as_fd())?).stderr(connected.forward_to(stderr.as_fd())?);
            }
            // One pipe keeps the two in their order.
            Streams::Inherited | Streams::AllToStderr => {
                let both = connected.forward_to(stderr.as_fd())?;
                command.stdout(both.try_clone()?).stderr(both);
            }
            Streams::ToFile(file) => {
                command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
            }
            Streams::Pipes(input, output) => {
                command.stdin(input).stdout(output).stderr(connected.forward_to(stderr.as_fd())?);
            }
        }
        Ok(connected)
    }
}

impl ConnectedStreams {
    pub fn spawn(self, command: Command) -> anyhow::Result<Child> {
        Ok(Child::spawn(command, self.group)?.with_forwarders(self.forwarders))
    }

    /// A terminal is handed straight to the command, which may need one. Any other stream may be kept as a log, so it
    /// gets a forwarder, which hides secrets.
    fn forward_to(&mut self, ours: BorrowedFd) -> io::Result<OwnedFd> {
        if ours.is_terminal() {
            return ours.try_clone_to_owned();
        }
        let (forwarder, pipe) = OutputForwarder::to(ours)?;
        self.forwarders.push(forwarder);
        Ok(pipe.into())
    }
}

fn are_same_file(first: BorrowedFd, second: BorrowedFd) -> bool {
    let identity = |fd| rustix::fs::fstat(fd).map(|file| (file.st_dev, file.st_ino));
    identity(first) == identity(second)
}

/// A command from its words, with some more variables in its environment.
pub fn command(words: &[String], environment: &[(String, String)]) -> Command {
    let mut command = Command::new(words.first().map_or("", String::as_str));
    command.args(words.iter().skip(1)).envs(environment.iter().cloned());
    command
}
