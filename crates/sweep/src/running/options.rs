//! What a sweep is asked to do.

use std::path::{Path, PathBuf};

use mcpfault_crds::{duration::GoDuration, spec};
use mcpfault_local::{ServerOptions, reproduce};
use mcpfault_protocol::digest::{Digest, HashKey};

use crate::{cell::SweepCell, estimate::Jobs, plan::Scope, results::Mode, runner::RunScripts};

pub struct SweepOptions {
    pub servers: ServerOptions,
    /// The agent, word by word.
    pub command: Vec<String>,
    pub out: PathBuf,
    pub scope: Scope,
    /// How many runs each cell gets.
    pub repeats: usize,
    pub jobs: Jobs,
    pub mode: Mode,
    /// The recording to replay, or else where to keep the one that is made.
    pub recording: Option<PathBuf>,
    /// These two are a `sweep.json`: the one to compare with, and the one whose failed cells are the only ones to try.
    pub baseline: Option<PathBuf>,
    pub failed: Option<PathBuf>,
    pub scripts: RunScripts,
    /// With none, it is worked out from the run with no fault.
    pub timeout: Option<GoDuration>,
    /// The flags that say where replies come from, as they would be typed again.
    pub reply_flags: Vec<String>,
}

/// What `-f` has given.
#[derive(Debug, Default)]
pub struct Declared {
    pub tools: Vec<spec::Tool>,
    pub traffic: Option<spec::Traffic>,
}

impl SweepOptions {
    /// A hash of all that a run's outcome depends on, as far as we can see it. A sweep resumes only if this is the
    /// same.
    pub(super) fn fingerprint(&self, declared: &Declared) -> Digest {
        let SweepOptions { servers, scope, scripts, timeout, reply_flags, command, mode, failed, .. } = self;
        let flags = (servers.words(), scope, scripts, timeout, reply_flags, command, mode, failed);
        let replayed = self
            .recording
            .as_ref()
            .and_then(|path| if *mode == Mode::Replay { std::fs::read(path).ok() } else { None });
        HashKey::from_seed(0).digest(&[
            format!("{flags:?}").as_bytes(),
            servers.config_text().as_bytes(),
            format!("{declared:?}").as_bytes(),
            &replayed.unwrap_or_default(),
        ])
    }

    /// Whether the runs are made in this process.
    pub fn runs_in_this_process(&self) -> bool {
        self.mode == Mode::Live && self.jobs.in_all == 1
    }

    /// The command that repeats a cell's run of this number. With a recording, it reaches no server.
    pub(super) fn reproduce(
        &self,
        cell: &SweepCell,
        number: usize,
        timeout: GoDuration,
        recording: Option<&Path>,
    ) -> String {
        let file = self.out.join(cell.experiment_path()).display().to_string();
        let mut words = vec!["run".into(), "-f".into(), file];
        words.extend(["--seed".into(), number.to_string()]);
        words.extend(recording.into_iter().flat_map(|path| ["--replay".into(), path.display().to_string()]));
        words.extend(self.servers.words());
        words.extend(["--timeout".into(), timeout.to_string()]);
        words.extend_from_slice(&self.reply_flags);
        words.push("--".into());
        words.extend_from_slice(&self.command);

        let mut commands = Vec::new();
        if let Some(reset) = &self.scripts.reset {
            commands.push(reproduce::shell(reset));
        }
        commands.push(reproduce::command(&words));
        if let Some(verify) = &self.scripts.verify
            && !cell.is_an_outage()
        {
            commands.push(reproduce::shell(verify));
        }
        commands.join(" && ")
    }
}
