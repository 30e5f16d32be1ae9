//! Stands in for a task's servers and its model, behind the proxies of any number of runs.
//!
//! It answers from a [`Recording`]. Unless that is being replayed, it also holds one connection to each real server for as long
//! as it lives, and adds to the recording what it has to ask them. `run` decides, `http` and `stdio` take the runs' requests, and
//! `real` sends ours.

mod http;
mod model;
mod own_reads;
mod real;
mod run;
mod shared;
pub mod stdio;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, bail, ensure};
use mcpfault_crds::experiment::Experiment;
use mcpfault_ingest::tools::{ServerTools, ToolDefinition};
use serde_json::Value;
use tokio::task::JoinSet;

use self::{run::RunState, shared::Shared};
pub use self::{
    run::{RunRules, Stop},
    shared::Spending,
};
use crate::{
    process::warden::{PrivateDirectory, Warden},
    recording::{Recording, Transport},
    servers::{
        upstream::{Detour, DetourAddress},
        upstreams::Upstreams,
    },
};

pub struct StandIns(Arc<Shared>);

/// The stand-ins as one run has them, until this is dropped.
pub struct StandInRun {
    /// One for each upstream, in order.
    pub detours: Vec<Detour>,
    state: Arc<RunState>,
    _listening: JoinSet<()>,
    _sockets: PrivateDirectory,
}

impl StandIns {
    /// They answer only from this recording. They go by the experiment's `tools` to tell reads from writes.
    pub fn replaying(path: &Path, upstreams: &Upstreams, experiment: &Experiment) -> anyhow::Result<StandIns> {
        let recording = Recording::read(path).context("--replay")?;
        StandIns::new(recording, None, upstreams, experiment).with_context(|| format!("--replay: {}", path.display()))
    }

    /// They ask the real servers too. The recording is saved at `journal` before each write, and after it.
    pub fn recording_to(
        journal: &Path,
        so_far: Recording,
        upstreams: &Upstreams,
        experiment: &Experiment,
    ) -> anyhow::Result<StandIns> {
        StandIns::new(so_far, Some(journal.into()), upstreams, experiment)
    }

    fn new(
        mut recording: Recording,
        journal: Option<PathBuf>,
        upstreams: &Upstreams,
        experiment: &Experiment,
    ) -> anyhow::Result<StandIns> {
        check_servers(&recording, upstreams)?;
        for upstream in upstreams.servers() {
            let server = recording.servers.entry(upstream.name.clone()).or_default();
            if upstream.proxy_url().is_some() && server.transport == Transport::Stdio {
                server.transport = Transport::Http;
            }
        }
        Ok(StandIns(Arc::new(Shared::new(upstreams, recording, journal, experiment))))
    }

    /// From now on it goes by this experiment's `tools`.
    pub fn declare(&self, experiment: &Experiment) {
        self.0.playback.lock().declare(experiment);
    }

    pub async fn start_run(&self, rules: RunRules) -> anyhow::Result<StandInRun> {
        let state = Arc::new(RunState::new(self.0.clone(), rules));
        let sockets = Warden::get()?.private_directory()?;
        let mut listening = JoinSet::new();
        let mut detours = Vec::new();
        for (index, server) in self.0.servers.iter().enumerate() {
            let address = if server.real.is_on_stdio() {
                let socket = sockets.path().join(format!("{index}.sock"));
                listening.spawn(stdio::listen(&socket, state.clone(), index)?);
                DetourAddress::Socket(socket)
            } else {
                let (address, serving) = http::listen(state.clone(), index).await?;
                listening.spawn(serving);
                DetourAddress::Tcp(address)
            };
            detours.push(Detour { address, is_replay: self.0.is_replay() });
        }
        Ok(StandInRun { detours, state, _listening: listening, _sockets: sockets })
    }

    /// Waits for the answer to any write that is on its way.
    pub async fn settle(&self) {
        drop(self.0.real_world.write().await);
    }

    /// For when a write has just been made. See [`own_reads::read_again`].
    pub async fn read_again(&self) {
        own_reads::read_again(&self.0).await;
    }

    pub fn with_recording<T>(&self, read: impl FnOnce(&Recording) -> T) -> T {
        read(&self.0.playback.lock().recording)
    }

    /// Writes the recording to its journal.
    pub fn save(&self) -> anyhow::Result<()> {
        self.0.save()
    }

    /// How many writes the task has made so far.
    pub fn writes(&self) -> usize {
        self.with_recording(|recording| recording.writes.len())
    }

    pub fn spending(&self) -> Spending {
        *self.0.spending.lock()
    }

    /// The tools of each server that has listed any.
    pub fn tools(&self) -> Vec<ServerTools> {
        let of_server = |recording: &Recording, name: &String| {
            let pages = recording.tool_lists(name).filter_map(|page| serde_json::from_str::<Value>(page).ok());
            let listed = pages.flat_map(|page| page["tools"].as_array().cloned().unwrap_or_default());
            ServerTools {
                name: name.clone(),
                tools: listed.map(|tool| ToolDefinition::read(&tool)).collect(),
                pods: None,
            }
        };
        let all = self.with_recording(|recording| {
            Vec::from_iter(recording.servers.keys().map(|name| of_server(recording, name)))
        });
        all.into_iter().filter(|server| !server.tools.is_empty()).collect()
    }

    /// Ends the real stdio servers and the real sessions.
    pub async fn stop(&self) {
        futures::future::join_all(self.0.servers.iter().map(|server| server.real.close())).await;
    }
}

impl StandInRun {
    /// Waits until the run has sent a request that can get no answer. The run must then be ended.
    pub async fn until_stopped(&self) -> Stop {
        self.state.until_stopped().await
    }

    pub fn stop(&self) -> Option<Stop> {
        self.state.stop.borrow().clone()
    }

    /// The first of its reads that the task had not made at that point, as text to compare with another run's.
    pub fn first_look(&self) -> Option<String> {
        self.state.first_look.get().cloned()
    }

    /// How many of the task's writes it has made.
    pub fn writes_made(&self) -> usize {
        self.state.world.lock().writes_made()
    }
}

impl Drop for StandInRun {
    fn drop(&mut self) {
        self.state.has_ended.send_replace(true);
    }
}

fn check_servers(recording: &Recording, upstreams: &Upstreams) -> anyhow::Result<()> {
    for (name, recorded) in &recording.servers {
        let Some(given) = upstreams.servers().find(|upstream| upstream.name == *name) else {
            let recorded = Vec::from_iter(recording.servers.keys().map(String::as_str)).join(", ");
            let given = Vec::from_iter(upstreams.servers().map(|upstream| upstream.name.as_str())).join(", ");
            bail!(
                "it is a recording of other servers: it has {recorded}, and this run has {}",
                if given.is_empty() { "none" } else { &given }
            );
        };
        let was_on_stdio = recorded.transport == Transport::Stdio;
        let (then, now) = if was_on_stdio { ("stdio", "HTTP") } else { ("HTTP", "stdio") };
        ensure!(
            was_on_stdio == given.proxy_url().is_none(),
            "it is a recording of other servers: its {name} is on {then}, and this run's is on {now}"
        );
    }
    for name in recording.models.keys() {
        let is_given = upstreams.all.iter().any(|upstream| upstream.maker.is_some_and(|maker| maker.name == name));
        ensure!(is_given, "it has a model's answers, so give --model-api {name}");
    }
    Ok(())
}
