//! What all the runs of one task share: the recording, and the real servers.

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use mcpfault_crds::experiment::Experiment;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{OnceCell, RwLock};

use super::real::RealServer;
use crate::{
    recording::{ModelRequest, Playback, Recording, ToolRequest},
    servers::upstreams::Upstreams,
};

pub struct Shared {
    pub playback: Mutex<Playback>,
    /// In the order of the upstreams, with the models' APIs.
    pub servers: Vec<Server>,
    /// A read of a real server holds this for reading, and a write for writing. So each read is of one known world.
    pub real_world: RwLock<()>,
    /// None in a replay.
    journal: Option<PathBuf>,
    /// The task's own reads, and those that runs with a fault have added. What we read of our own accord is in neither.
    pub task_reads: Mutex<HashSet<WorldRead>>,
    pub looks: Mutex<HashSet<WorldRead>>,
    /// By request and seed. A run that has the same request waits for the answer, and does not pay for another.
    pub model_requests_under_way: Mutex<HashMap<(ModelRequest, Option<u64>), Turn>>,
    pub spending: Mutex<Spending>,
}

type Turn = Arc<tokio::sync::Mutex<()>>;

pub struct Server {
    pub name: String,
    /// Only for a model's API: its maker's name.
    pub maker: Option<&'static str>,
    pub real: RealServer,
    pub has_listed_tools: OnceCell<()>,
    /// An earlier process of ours made writes to it.
    pub was_written_to_earlier: bool,
    /// Whether it still has those writes. None if nothing shows that either way.
    pub has_kept_writes: OnceCell<Option<bool>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorldRead {
    pub after_writes: usize,
    pub server: usize,
    pub request: ToolRequest,
}

/// What the real model and servers have cost.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Spending {
    pub model_tokens: u64,
    /// These three are of the task with no fault.
    pub task_model_requests: u32,
    pub task_model_time: Duration,
    pub task_server_time: Duration,
}

impl Spending {
    pub fn task_time(self) -> Duration {
        self.task_model_time + self.task_server_time
    }

    pub fn plus(self, other: Spending) -> Spending {
        Spending {
            model_tokens: self.model_tokens + other.model_tokens,
            task_model_requests: self.task_model_requests + other.task_model_requests,
            task_model_time: self.task_model_time + other.task_model_time,
            task_server_time: self.task_server_time + other.task_server_time,
        }
    }
}

impl Shared {
    pub fn new(
        upstreams: &Upstreams,
        recording: Recording,
        journal: Option<PathBuf>,
        experiment: &Experiment,
    ) -> Shared {
        let servers = upstreams.all.iter().map(|upstream| Server {
            name: upstream.name.clone(),
            maker: upstream.maker.map(|maker| maker.name),
            real: RealServer::new(upstream.route()),
            has_listed_tools: OnceCell::new(),
            was_written_to_earlier: recording.writes.iter().any(|write| write.server == upstream.name),
            has_kept_writes: OnceCell::new(),
        });
        Shared {
            servers: servers.collect(),
            playback: Mutex::new(Playback::new(recording, experiment, journal.is_none())),
            real_world: RwLock::new(()),
            journal,
            task_reads: Mutex::default(),
            looks: Mutex::default(),
            model_requests_under_way: Mutex::default(),
            spending: Mutex::default(),
        }
    }

    pub fn is_replay(&self) -> bool {
        self.journal.is_none()
    }

    pub fn save(&self) -> anyhow::Result<()> {
        match &self.journal {
            Some(path) => self.playback.lock().recording.write(path),
            None => Ok(()),
        }
    }
}
