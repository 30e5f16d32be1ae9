//! Takes one experiment from Pending, or from where another operator left it, to its verdict.

mod callers;
mod cluster_changes;
mod conditions;
mod conductor_setup;
mod connections;
mod journal;
mod namespaces;
mod readiness;
mod reconciler;
mod report_writer;
mod run_loop;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use kube::ResourceExt;
use mcpfault_crds::{
    spec::McpFaultExperiment,
    status::{ConditionType, Phase, Status, Verdict, api_time},
};
use mcpfault_protocol::time::Time;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

pub use self::conductor_setup::is_aborted;
use self::run_loop::{AfterAttempt, Runner};
use crate::{
    context::Context,
    experiment_api::API_TIMEOUT,
    pod_claims::Claimant,
    publish,
    report_store::{self, StoredRun},
};

pub async fn run(context: Arc<Context>, mut resource: watch::Receiver<McpFaultExperiment>) {
    let experiment = resource.borrow().clone();
    let status = watch::Sender::new(experiment.status.clone().unwrap_or_default());
    let publishing = tokio::spawn(publish::publish(context.clone(), experiment.clone(), status.subscribe()));
    let Some(stored) = context.stopping.run_until_cancelled(load_stored_run(&context, &experiment)).await else {
        return;
    };
    let has_started = status.borrow().started_at.is_some();
    match stored {
        Some(StoredRun { report, .. }) if report.phase.is_final() => status.send_modify(|status| {
            status.conditions.clone_from(&report.conditions);
            report.update(status, Time::now());
        }),
        Some(stored) if can_resume(&stored, &experiment) => {
            attempt(&context, &mut resource, &status, Some(stored)).await;
        }
        None if !has_started => {
            // Until the run starts, an edit begins it anew.
            while let AfterAttempt::Restart = attempt(&context, &mut resource, &status, None).await {}
        }
        _ => {
            context.claims.note_abort(&Claimant::of(&experiment));
            status.send_modify(|status| {
                abort_without_records(status, "the operator restarted and found no current handover")
            });
        }
    }
    context.claims.forget(&experiment.uid().unwrap_or_default());
    drop(status);
    drop(publishing.await);
}

async fn load_stored_run(context: &Context, experiment: &McpFaultExperiment) -> Option<StoredRun> {
    loop {
        match timeout(API_TIMEOUT, report_store::load(&context.client, experiment)).await {
            Ok(Ok(stored)) => return stored,
            failed => tracing::warn!(error = ?failed.map(|failed| failed.map(drop)), "cannot look for a stored run"),
        }
        sleep(Duration::from_secs(1)).await;
    }
}

/// Not if the run had got further than what is stored, since a stage must never come round again.
fn can_resume(stored: &StoredRun, experiment: &McpFaultExperiment) -> bool {
    if stored.handover.is_none() {
        return false;
    }
    let Some(reached) = experiment.status.as_ref().and_then(|status| status.stage.as_ref()) else { return true };
    stored.report.stages.iter().any(|stage| stage.name == *reached)
}

/// Ends a run of which nothing is at hand but its status.
pub fn abort_without_records(status: &mut Status, why: &str) {
    let now = Time::now();
    let verdict = if status.verdict == Some(Verdict::Failed) { Verdict::Failed } else { Verdict::Inconclusive };
    status.phase = Phase::Aborted;
    status.verdict = Some(verdict);
    status.finished_at = Some(api_time(now));
    for check in status.checks.iter_mut().filter(|check| check.result == Verdict::Passed) {
        check.result = Verdict::Inconclusive;
        check.message = "the run's last records were lost".into();
    }
    status.conclude(verdict, format!("the run was aborted: {why}, so the totals stop at its last status"), now);
    conditions::set_released(status, now);
}

/// Runs the experiment as it is now written or, if it is not valid, waits for it to be edited.
async fn attempt(
    context: &Arc<Context>,
    resource: &mut watch::Receiver<McpFaultExperiment>,
    status: &watch::Sender<Status>,
    stored: Option<StoredRun>,
) -> AfterAttempt {
    let current = resource.borrow_and_update().clone();
    let drawn_seed = status.borrow().seed;
    match Runner::new(context, &current, drawn_seed, stored) {
        Ok(runner) => runner.run(resource, status).await,
        Err(error) => {
            context.claims.release(&current.uid().unwrap_or_default());
            status.send_modify(|status| {
                status.set_condition(ConditionType::Attached, false, "InvalidSpec", format!("{error:#}"), Time::now());
                for condition in &mut status.conditions {
                    condition.observed_generation = current.metadata.generation;
                }
            });
            let edited = resource
                .wait_for(|latest| latest.metadata.generation != current.metadata.generation || is_aborted(latest));
            if let Some(Ok(_)) = context.stopping.run_until_cancelled(edited).await {
                AfterAttempt::Restart
            } else {
                AfterAttempt::Stop
            }
        }
    }
}
