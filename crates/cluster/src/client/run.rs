//! Finds an experiment in a cluster, and reads its status and its stored report.

use std::time::Duration;

use anyhow::{Context, ensure};
use kube::{Api, Client, ResourceExt, api::ListParams};
use mcpfault_analysis::{
    report::Report,
    saved::{SavedRun, parse_report},
    trace,
};
use mcpfault_crds::{
    experiment::Experiment,
    spec::McpFaultExperiment,
    status::{ConditionType, Status, Verdict},
    steering::Steering,
    stored::{McpFaultReport, unzip},
};
use tokio::time::sleep;

use super::{connection::readable_error, operator::InstalledOperator};

pub const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub struct ClusterRun {
    client: Client,
    pub(super) experiments: Api<McpFaultExperiment>,
    reports: Api<McpFaultReport>,
    /// The resource when it was found or created. It is never refreshed.
    pub as_found: McpFaultExperiment,
    /// The same, parsed.
    pub experiment: Experiment,
}

/// The experiment as it is written, and how it is steered.
pub fn parse_resource(resource: &McpFaultExperiment) -> (Experiment, Steering) {
    let seed = resource.status.as_ref().and_then(|status| status.seed).unwrap_or(0);
    let (written, _) =
        Experiment::as_written(&resource.name_any(), &resource.namespace().unwrap_or_default(), &resource.spec, seed);
    let steering = Steering::read(resource.annotations(), &written);
    (written, steering)
}

/// Takes `NAME`, or `KIND/NAME` as kubectl prints it.
pub fn resource_name<'a>(name: &'a str, short_kind: &str, kind: &str) -> anyhow::Result<&'a str> {
    let is_kind = |prefix: &str| prefix == short_kind || prefix.starts_with(&format!("mcpfault{kind}"));
    let name = match name.rsplit_once('/') {
        Some((prefix, bare_name)) if is_kind(prefix) => bare_name,
        _ => name,
    };
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-.".contains(c);
    ensure!(!name.is_empty() && name.chars().all(is_allowed), "{name:?} is not the name of any {kind}");
    Ok(name)
}

impl ClusterRun {
    pub async fn find(client: &Client, name: &str) -> anyhow::Result<ClusterRun> {
        let name = resource_name(name, "mfe", "experiment")?;
        let found = Api::default_namespaced(client.clone()).get_opt(name).await.map_err(readable_error)?;
        let found =
            found.with_context(|| format!("namespace {} has no experiment {name}", client.default_namespace()))?;
        Ok(ClusterRun::of(client, &found))
    }

    /// The runs that have not ended.
    pub async fn all_unfinished(client: &Client, in_every_namespace: bool) -> anyhow::Result<Vec<ClusterRun>> {
        let experiments: Api<McpFaultExperiment> =
            if in_every_namespace { Api::all(client.clone()) } else { Api::default_namespaced(client.clone()) };
        let all = experiments.list(&ListParams::default()).await.map_err(readable_error)?;
        let unfinished = all.iter().filter(|resource| !resource.has_ended());
        Ok(unfinished.map(|resource| ClusterRun::of(client, resource)).collect())
    }

    pub fn of(client: &Client, resource: &McpFaultExperiment) -> ClusterRun {
        let namespace = resource.namespace().unwrap_or_default();
        let experiments = Api::namespaced(client.clone(), &namespace);
        let reports = Api::namespaced(client.clone(), &namespace);
        let (experiment, _) = parse_resource(resource);
        ClusterRun { client: client.clone(), experiments, reports, as_found: resource.clone(), experiment }
    }

    /// The resource as it is now. None once it has been deleted, even if another has taken its name.
    pub async fn resource(&self) -> anyhow::Result<Option<McpFaultExperiment>> {
        let found = self.experiments.get_opt(&self.experiment.name).await.map_err(readable_error)?;
        Ok(found.filter(|resource| resource.uid() == self.as_found.uid()))
    }

    pub async fn status(&self) -> anyhow::Result<Status> {
        Ok(self.resource().await?.context("the experiment was deleted")?.status.unwrap_or_default())
    }

    /// It is false if the operators cannot be listed.
    pub async fn lacks_an_operator(&self) -> bool {
        InstalledOperator::find(&self.client, &self.experiment.namespace)
            .await
            .is_ok_and(|operators| operators.is_empty())
    }

    /// Waits for a status that is `wanted`, saying meanwhile what the run itself is waiting for.
    async fn wait_for_status(&self, wanted: impl Fn(&Status) -> bool, tell: impl Fn(&str)) -> anyhow::Result<Status> {
        let mut last_message = String::new();
        loop {
            let status = self.status().await?;
            if status.phase.is_final() || wanted(&status) {
                return Ok(status);
            }
            if let Some(attached) = status.condition(ConditionType::Attached)
                && attached.status == "False"
                && attached.message != last_message
            {
                last_message.clone_from(&attached.message);
                tell(&format!("waiting: {last_message}"));
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// What the operator last stored. None if there is nothing, or it is the `version` that was read last time.
    pub async fn stored_if_changed(&self, version: &mut Option<String>) -> anyhow::Result<Option<SavedRun>> {
        let name = &self.experiment.name;
        let Some(latest) = self.reports.get_metadata_opt(name).await.map_err(readable_error)? else { return Ok(None) };
        // The report may have been left by an earlier experiment of the same name.
        let uid = self.as_found.metadata.uid.as_ref();
        let is_for_this_run = latest.owner_references().iter().any(|owner| Some(&owner.uid) == uid);
        if !is_for_this_run || latest.resource_version() == *version {
            return Ok(None);
        }
        let stored = self.reports.get(name).await.map_err(readable_error)?;
        *version = stored.resource_version();
        let report = parse_report(&unzip(&stored.spec.report)?)?;
        let lines = trace::json_lines(&unzip(&stored.spec.trace)?, |_| None)?;
        Ok(Some(SavedRun { report, lines, transcript: Vec::new() }))
    }

    /// The run as it stands. Where the stored report is behind the run's end, or there is none, the status fills in.
    pub async fn saved(&self) -> anyhow::Result<SavedRun> {
        let status = self.status().await?;
        let stored = self.stored_if_changed(&mut None).await?;
        let mut saved = stored.unwrap_or_else(|| SavedRun { report: self.blank_report(), ..SavedRun::default() });
        if !saved.report.phase.is_final() && (status.phase.is_final() || status.started_at.is_none()) {
            saved.report.end_as(&status);
        }
        Ok(saved)
    }

    /// As much of a report as the status has. A run that has not ended has not passed.
    pub fn report_from(&self, status: &Status) -> Report {
        let mut report = self.blank_report();
        report.end_as(status);
        if !status.phase.is_final() && status.verdict != Some(Verdict::Failed) {
            report.verdict = Some(Verdict::Inconclusive);
            report.reasons = vec!["the run has not been seen to end".into()];
        }
        report
    }

    fn blank_report(&self) -> Report {
        let Experiment { name, namespace, seed, .. } = self.experiment.clone();
        Report { experiment: name, namespace, seed, ..Report::default() }
    }

    pub async fn wait_for_end(&self, tell: impl Fn(&str)) -> anyhow::Result<SavedRun> {
        self.wait_for_status(|_| false, tell).await?;
        self.saved().await
    }

    /// Waits until the stage with this index is running. It gives false if the run is past it.
    pub async fn reach_stage(&self, stage: usize, tell: impl Fn(&str)) -> anyhow::Result<bool> {
        let stage_index = |status: &Status| {
            self.experiment.stages.iter().position(|stage| Some(&stage.name) == status.stage.as_ref())
        };
        let status = self.wait_for_status(|status| stage_index(status) >= Some(stage), tell).await?;
        Ok(stage_index(&status) == Some(stage) && !status.phase.is_final())
    }
}
