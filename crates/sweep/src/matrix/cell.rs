//! A matrix of runs: what they are, and which are done.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use mcpfault_analysis::report::Report;
use mcpfault_crds::{experiment::Stage, file::Manifest, matching::among};
use mcpfault_local::saved;
use mcpfault_protocol::digest::HashKey;
use serde::{Deserialize, Serialize};

pub const FAULT_FREE: &str = "no-faults";

#[derive(Clone)]
pub struct AgentCommand {
    pub name: String,
    pub command: String,
}

impl AgentCommand {
    pub fn parse(text: &str) -> Result<AgentCommand, &'static str> {
        let is_name = |name: &str| {
            name.len() <= 63
                && name.starts_with(char::is_alphanumeric)
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        match text.split_once('=') {
            Some((name, command)) if is_name(name) && !command.trim().is_empty() => {
                Ok(AgentCommand { name: name.into(), command: command.into() })
            }
            _ => Err("must be NAME=COMMAND, with a name of letters, digits, '-', '_' and '.'"),
        }
    }
}

/// One stage's faults, kept on for a whole run.
pub struct Condition {
    pub name: String,
    pub manifest: Manifest,
}

/// The fault-free one, and then one for each stage that has faults.
pub fn conditions(manifests: &[Manifest]) -> anyhow::Result<Vec<Condition>> {
    let mut conditions: Vec<Condition> = Vec::new();
    for manifest in manifests {
        let experiment = &manifest.experiment;
        let stages: Vec<_> =
            experiment.stages.iter().filter(|stage| stage.faults.iter().any(|fault| fault.enabled)).collect();
        ensure!(!stages.is_empty(), "experiment {} has no enabled fault", experiment.name);
        for stage in &stages {
            let name =
                if stages.len() == 1 { experiment.name.clone() } else { format!("{}.{}", experiment.name, stage.name) };
            ensure!(name != FAULT_FREE, "{FAULT_FREE} is the name of the runs with no fault: rename that experiment");
            ensure!(conditions.iter().all(|other| other.name != name), "two experiments are named {name}");
            conditions.push(Condition { name, manifest: with_only_stage(manifest, stage) });
        }
    }
    let mut manifest = conditions.first().context("there is no experiment")?.manifest.clone();
    manifest.experiment.stages[0].faults.clear();
    manifest.experiment.name = FAULT_FREE.into();
    manifest.experiment.checks = Vec::new();
    conditions.insert(0, Condition { name: FAULT_FREE.into(), manifest });
    Ok(conditions)
}

/// Only the command decides when a run is over, so the stage has no duration and no check may abort it.
fn with_only_stage(manifest: &Manifest, stage: &Stage) -> Manifest {
    let mut manifest = manifest.clone();
    let experiment = &mut manifest.experiment;
    experiment.stages = vec![Stage { duration: None, manual: true, ..stage.clone() }];
    experiment.checks.retain(|check| check.query().is_none() && among(check.settings.stages.as_deref(), &stage.name));
    for check in &mut experiment.checks {
        check.settings.abort = None;
    }
    manifest
}

/// A run that an earlier or the present matrix has finished.
pub struct FinishedCell {
    /// Whether the agent's command succeeded.
    pub succeeded: bool,
    pub report: Report,
}

/// One run: an agent under a condition, with a seed.
pub struct MatrixCell<'a> {
    pub agent: &'a AgentCommand,
    pub condition: &'a Condition,
    pub seed: u64,
    /// All else that its result depends on.
    pub shared_settings: &'a str,
}

/// `done.json`. It is written last, so that a run that was cut short is never taken for done.
#[derive(Serialize, Deserialize)]
struct DoneMarker {
    fingerprint: mcpfault_protocol::digest::Digest,
    succeeded: bool,
}

impl MatrixCell<'_> {
    pub fn directory(&self, out: &Path) -> PathBuf {
        out.join("runs").join(&self.agent.name).join(&self.condition.name).join(format!("seed-{}", self.seed))
    }

    pub fn manifest(&self) -> Manifest {
        let mut manifest = self.condition.manifest.clone();
        manifest.experiment.seed = self.seed;
        manifest
    }

    /// None unless the cell has been run with its present experiment, command and settings.
    pub fn result(&self, out: &Path) -> Option<FinishedCell> {
        let directory = self.directory(out);
        let marker = std::fs::read(directory.join("done.json")).ok()?;
        let done: DoneMarker = serde_json::from_slice(&marker).ok()?;
        let report = saved::read_report(&directory.join("report.json")).ok()?;
        if done.fingerprint != self.fingerprint() {
            return None;
        }
        Some(FinishedCell { succeeded: done.succeeded, report })
    }

    pub fn mark_done(&self, out: &Path, succeeded: bool) -> std::io::Result<()> {
        std::fs::write(
            self.directory(out).join("done.json"),
            serde_json::to_vec(&DoneMarker { fingerprint: self.fingerprint(), succeeded })?,
        )
    }

    fn fingerprint(&self) -> mcpfault_protocol::digest::Digest {
        let experiment = serde_json::to_vec(&self.manifest().experiment).unwrap_or_default();
        HashKey::from_seed(0).digest(&[&experiment, self.agent.command.as_bytes(), self.shared_settings.as_bytes()])
    }
}
