//! A matrix of runs: what they are, and which are done.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use mcpfault_analysis::report::Report;
use mcpfault_crds::file::Manifest;
use mcpfault_local::saved;
use mcpfault_protocol::digest::HashKey;
use serde::{Deserialize, Serialize};

pub const FAULT_FREE: &str = "no-faults";

#[derive(Clone)]
pub struct Agent {
    pub name: String,
    pub command: String,
}

impl Agent {
    pub fn parse(text: &str) -> Result<Agent, &'static str> {
        let is_name = |name: &str| {
            name.len() <= 63
                && name.starts_with(char::is_alphanumeric)
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let parts = text.split_once('=').filter(|(name, command)| is_name(name) && !command.trim().is_empty());
        parts
            .map(|(name, command)| Agent { name: name.into(), command: command.into() })
            .ok_or("must be NAME=COMMAND, with a name of letters, digits, '-', '_' and '.'")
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
            ensure!(
                name != FAULT_FREE && conditions.iter().all(|other| other.name != name),
                "two experiments are named {name}"
            );
            let mut manifest = manifest.clone();
            manifest.experiment.stages =
                vec![mcpfault_crds::experiment::Stage { duration: None, manual: true, ..(*stage).clone() }];
            // Only the command decides when a run is over.
            manifest.experiment.checks.retain(|check| {
                check.query().is_none() && mcpfault_crds::matching::among(check.settings.stages.as_deref(), &stage.name)
            });
            manifest.experiment.checks.iter_mut().for_each(|check| check.settings.abort = None);
            conditions.push(Condition { name, manifest });
        }
    }
    let mut manifest = conditions.first().context("there is no experiment")?.manifest.clone();
    manifest.experiment.stages[0].faults.clear();
    manifest.experiment.name = FAULT_FREE.into();
    manifest.experiment.checks = Vec::new();
    conditions.insert(0, Condition { name: FAULT_FREE.into(), manifest });
    Ok(conditions)
}

pub struct MatrixCell<'a> {
    pub agent: &'a Agent,
    pub condition: &'a Condition,
    pub seed: u64,
    /// All else that its result depends on.
    pub shared_settings: &'a str,
}

/// Written last, so that a run that was cut short is never taken for done.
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

    /// Whether its command succeeded, and its report, if it has been run as it now is.
    pub fn result(&self, out: &Path) -> Option<(bool, Report)> {
        let done: DoneMarker =
            serde_json::from_slice(&std::fs::read(self.directory(out).join("done.json")).ok()?).ok()?;
        let report = saved::read_report(&self.directory(out).join("report.json")).ok()?;
        (done.fingerprint == self.fingerprint()).then_some((done.succeeded, report))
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
