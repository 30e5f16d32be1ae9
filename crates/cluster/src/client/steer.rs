//! Steers a run in a cluster, by the annotations that the operator follows.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, bail};
use kube::{ResourceExt, api::Patch};
use mcpfault_conductor::SteeringAction;
use mcpfault_crds::{
    spec::McpFaultExperiment,
    status::{Phase, Status},
    steering,
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    connection::readable_error,
    run::{ClusterRun, POLL_INTERVAL, parse_resource},
};

/// How long the operator may take to follow an annotation.
const OPERATOR_TIMEOUT: Duration = Duration::from_secs(10);

impl ClusterRun {
    /// Sets the action's annotation, and gives the status as it was just before.
    pub async fn steer(&self, action: &SteeringAction) -> anyhow::Result<Status> {
        loop {
            let resource = self.resource().await?.context("the experiment was deleted")?;
            let status = resource.status.clone().unwrap_or_default();
            let name = resource.name_any();
            if status.phase.is_final() {
                if matches!(action, SteeringAction::Abort { .. }) {
                    return Ok(status);
                }
                bail!(
                    "experiment {name} has ended, and never runs again: for another run, use `mcpfault rerun {name}`"
                );
            }
            let patch = Patch::Merge(annotation_patch(action, &resource, &status)?);
            match self.experiments.patch(&name, &Default::default(), &patch).await {
                Ok(_) => return Ok(status),
                Err(kube::Error::Api(refusal)) if refusal.code == 409 => sleep(POLL_INTERVAL).await,
                Err(error) => return Err(readable_error(error)),
            }
        }
    }

    /// Sets the action's annotation, and waits for the operator to follow it. Gives the status then.
    pub async fn steer_and_wait(&self, action: &SteeringAction, warn: impl Fn(&str)) -> anyhow::Result<Status> {
        let before = self.steer(action).await?;
        let asked = Instant::now();
        let mut status = before.clone();
        while !has_taken_effect(action, &before, &status) {
            // After the last stage, the verdict waits for the agent.
            let settling = if status.is_settling() { self.experiment.settle } else { Duration::ZERO };
            if asked.elapsed() > OPERATOR_TIMEOUT + settling {
                let name = &self.experiment.name;
                warn(&format!(
                    "the annotation is on {name}, but no operator has followed it yet. Without one, there are no faults"
                ));
                break;
            }
            sleep(POLL_INTERVAL).await;
            status = self.status().await?;
        }
        Ok(status)
    }

    /// Ends the stage of this name, without waiting for the operator.
    pub async fn leave_stage(&self, stage: &str) -> anyhow::Result<()> {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {steering::NEXT: stage}}}));
        self.experiments
            .patch(&self.experiment.name, &Default::default(), &patch)
            .await
            .context("cannot move the run on")?;
        Ok(())
    }
}

/// The merge patch that asks for the action.
fn annotation_patch(action: &SteeringAction, resource: &McpFaultExperiment, status: &Status) -> anyhow::Result<Value> {
    let (experiment, mut steering) = parse_resource(resource);
    let name = &experiment.name;
    let (key, value) = match action {
        SteeringAction::Abort { reason } => (steering::ABORT, Some(reason.clone())),
        SteeringAction::Pause => (steering::PAUSED, Some("true".into())),
        SteeringAction::Resume => (steering::PAUSED, None),
        SteeringAction::Next => {
            let stage = status.stage.clone().with_context(|| format!("experiment {name} has not started"))?;
            (steering::NEXT, Some(stage))
        }
        SteeringAction::Toggle { fault, on } => {
            let known: BTreeSet<_> = experiment.faults().map(|fault| fault.name.as_str()).collect();
            if !known.contains(fault.as_str()) {
                bail!("experiment {name} has no fault {fault}; it has: {}", Vec::from_iter(known).join(", "));
            }
            steering.toggles.insert(fault.clone(), *on);
            (steering::TOGGLES, Some(steering.toggles_text()))
        }
    };
    let mut patch = json!({"metadata": {"annotations": {key: value}}});
    // Only toggles build on the annotation's old value, so only they must not overwrite someone else's change.
    if key == steering::TOGGLES {
        patch["metadata"]["resourceVersion"] = resource.resource_version().into();
    }
    Ok(patch)
}

fn has_taken_effect(action: &SteeringAction, before: &Status, now: &Status) -> bool {
    if now.phase.is_final() {
        return true;
    }
    let has_started = now.stage.is_some();
    match action {
        SteeringAction::Pause => !has_started || now.phase == Phase::Paused,
        SteeringAction::Resume => !has_started || now.phase != Phase::Paused,
        SteeringAction::Next => now.stage != before.stage,
        SteeringAction::Toggle { .. } => true,
        SteeringAction::Abort { .. } => false,
    }
}
