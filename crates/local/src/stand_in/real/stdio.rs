//! The one process of a real stdio server.

use std::{fs::File, process::Stdio, sync::Arc, time::Duration};

use anyhow::Context;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, Command},
    time::timeout,
};

use super::{channel::Channel, message::Launch};
use crate::process::{printing::tail, streams, warden::Warden};

/// How long it has to exit once its input has ended, and again after a signal.
const GRACE: Duration = Duration::from_secs(2);
const MAX_STDERR_BYTES: u64 = 500;

pub struct ServerProcess {
    process: Child,
    stderr: File,
}

impl ServerProcess {
    pub fn start(launch: &Launch) -> anyhow::Result<(Arc<Channel>, ServerProcess)> {
        let stderr = tempfile::tempfile()?;
        let mut command = Command::from(streams::command(&launch.words, &[]));
        command.env_clear().envs(launch.environment.iter().cloned()).current_dir(&launch.directory).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr.try_clone()?);
        let started = Warden::get()?.mark(|| command.spawn());
        let mut process = started.with_context(|| format!("cannot start the server {}", launch.words[0]))?;
        let (mut input, output) = process.stdin.take().zip(process.stdout.take()).context("it has no pipes")?;

        let (channel, mut outgoing) = Channel::new();
        tokio::spawn(async move {
            while let Some(message) = outgoing.recv().await
                && input.write_all((message + "\n").as_bytes()).await.is_ok()
            {}
        });
        let receiving = channel.clone();
        tokio::spawn(async move {
            let mut lines = BufReader::new(output).split(b'\n');
            while let Ok(Some(line)) = lines.next_segment().await {
                receiving.receive(line.into());
            }
            receiving.close();
        });
        Ok((channel, ServerProcess { process, stderr }))
    }

    /// For a server that has exited.
    pub fn last_words(&self) -> String {
        match tail(&self.stderr, MAX_STDERR_BYTES).trim() {
            "" => "it has exited".into(),
            said => format!("it has exited, and said {said:?}"),
        }
    }

    /// Its channel must have been closed.
    pub async fn stop(mut self) {
        let Some(group) = self.process.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) else { return };
        for signal in [Signal::TERM, Signal::KILL] {
            _ = timeout(GRACE, self.process.wait()).await;
            _ = kill_process_group(group, signal);
        }
    }
}
