//! Keeps up with a run in a cluster, and notices when there is no operator to end it.

use std::time::Duration;

use anyhow::Context;
use kube::ResourceExt;
use mcpfault_analysis::trace::TraceLine;
use mcpfault_crds::{experiment::Experiment, spec::McpFaultExperiment, status::Status, steering};
use tokio::time::Instant;

use super::run::{ClusterRun, parse_resource};

/// An operator is looked for only when the status has stood still for so long.
const LOOK_FOR_OPERATOR_AFTER: Duration = Duration::from_secs(5);

/// Keeps the last copy of the run that it could read, so that its caller can go on through trouble with the API server.
/// A game day is when there is some.
pub struct RunPoller<'a> {
    run: &'a ClusterRun,
    /// None once the experiment has been deleted.
    resource: Option<McpFaultExperiment>,
    report_version: Option<String>,
    last_status: Status,
    last_sign_of_operator: Instant,
}

pub struct PolledRun {
    /// Each fault is on or off as the run's toggles have it.
    pub experiment: Experiment,
    pub status: Status,
}

impl<'a> RunPoller<'a> {
    pub fn new(run: &'a ClusterRun) -> RunPoller<'a> {
        RunPoller {
            run,
            resource: Some(run.as_found.clone()),
            report_version: None,
            last_status: Status::default(),
            last_sign_of_operator: Instant::now(),
        }
    }

    /// Reads the experiment again. After an error, the last copy stands.
    pub async fn refresh(&mut self) -> anyhow::Result<()> {
        self.resource = self.run.resource().await?;
        Ok(())
    }

    /// As the experiment was last read.
    pub fn has_annotation(&self, key: &str) -> bool {
        self.resource.as_ref().is_some_and(|resource| steering::flag(resource.annotations(), key).is_some())
    }

    /// The whole stored trace, or None if the operator has stored nothing since it was last read.
    pub async fn trace_if_changed(&mut self) -> anyhow::Result<Option<Vec<TraceLine>>> {
        let stored = self.run.stored_if_changed(&mut self.report_version).await?;
        Ok(stored.map(|stored| stored.lines))
    }

    /// The run as it was last read, or None if no operator is installed. It is an error if the run has been deleted.
    pub async fn latest(&mut self) -> anyhow::Result<Option<PolledRun>> {
        let resource = self.resource.as_ref().context("the experiment was deleted")?;
        let (written, steering) = parse_resource(resource);
        let status = resource.status.clone().unwrap_or_default();
        if status != self.last_status {
            self.last_status = status.clone();
            self.last_sign_of_operator = Instant::now();
        } else if self.last_sign_of_operator.elapsed() > LOOK_FOR_OPERATOR_AFTER {
            if self.run.lacks_an_operator().await {
                return Ok(None);
            }
            self.last_sign_of_operator = Instant::now();
        }
        Ok(Some(PolledRun { experiment: steering.toggled(written), status }))
    }
}
