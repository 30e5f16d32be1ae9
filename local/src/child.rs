//! The command that a local run starts.

use std::{
    io::IsTerminal,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use anyhow::Context;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::{process::Command, time::timeout};

/// How long the command has to exit after SIGTERM.
const GRACE: Duration = Duration::from_secs(5);

pub struct Child {
    process: tokio::process::Child,
    /// At a terminal the command stays in our process group, so that it can read from it.
    own_group: bool,
}

/// Where the command's input and output go.
pub enum Streams {
    Ours,
    /// Its standard output joins our standard error, so that ours holds only JSON.
    Aside,
    /// The live view has the terminal.
    Into(std::fs::File),
}

impl Child {
    pub fn spawn(
        program: &str,
        arguments: &[String],
        environment: &[(String, String)],
        streams: Streams,
    ) -> anyhow::Result<Child> {
        let own_group = matches!(streams, Streams::Into(_)) || !std::io::stdin().is_terminal();
        let mut command = Command::new(program);
        match streams {
            Streams::Ours => &mut command,
            Streams::Aside => command.stdout(std::io::stderr()),
            Streams::Into(file) => command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file),
        };
        if own_group {
            command.process_group(0);
        }
        let process = command.args(arguments).envs(environment.iter().cloned()).kill_on_drop(true).spawn();
        Ok(Child { process: process.with_context(|| format!("cannot start {program}"))?, own_group })
    }

    pub async fn wait(&mut self) -> std::io::Result<ExitStatus> {
        self.process.wait().await
    }

    pub async fn stop(mut self) {
        for signal in [Signal::TERM, Signal::KILL] {
            let Some(pid) = self.process.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) else { return };
            let send = if self.own_group { kill_process_group } else { kill_process };
            // It may have exited just now.
            send(pid, signal).ok();
            drop(timeout(GRACE, self.process.wait()).await);
        }
    }
}
