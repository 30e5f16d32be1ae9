//! What a sweep is asked to do.

use std::path::PathBuf;

use mcpfault_crds::{duration::GoDuration, spec};
use mcpfault_local::{ServerOptions, reproduce};
use mcpfault_protocol::digest::{Digest, HashKey};

use crate::{cell::SweepCell, plan::Scope, runner::RunScripts};

pub struct SweepOptions {
    pub servers: ServerOptions,
    /// The agent, word by word.
    pub command: Vec<String>,
    pub out: PathBuf,
    pub scope: Scope,
    /// How many runs each cell gets.
    pub repeats: usize,
    pub scripts: RunScripts,
    /// With none, it is worked out from the run with no fault.
    pub timeout: Option<GoDuration>,
    /// The flags that say where replies come from, as they would be typed again.
    pub reply_flags: Vec<String>,
}

/// What `-f` has given. Its `Debug` text is hashed into `sweep-progress.json`, so a rename restarts saved sweeps.
#[derive(Debug, Default)]
pub struct Declared {
    pub tools: Vec<spec::Tool>,
    pub traffic: Option<spec::Traffic>,
}

impl SweepOptions {
    /// A hash of all that a run's outcome depends on, as far as we can see it. A sweep resumes only if this is the
    /// same.
    pub(super) fn fingerprint(&self, declared: &Declared) -> Digest {
        let SweepOptions { servers, scope, scripts, timeout, reply_flags, command, .. } = self;
        let flags = (servers.words(), scope, &scripts.reset, &scripts.verify, timeout, reply_flags, command);
        HashKey::from_seed(0).digest(&[
            format!("{flags:?}").as_bytes(),
            servers.config_text().as_bytes(),
            format!("{declared:?}").as_bytes(),
        ])
    }

    /// The command that repeats a cell.
    pub(super) fn reproduce(&self, cell: &SweepCell, timeout: GoDuration) -> String {
        let file = self.out.join(cell.experiment_path()).display().to_string();
        let mut words = vec!["run".into(), "-f".into(), file];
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
