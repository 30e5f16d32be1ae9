//! Makes each McpFaultSchedule's experiments, and deletes its old ones.

mod decide;

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use jiff::Timestamp;
use kube::{
    Api, Resource, ResourceExt,
    api::{ListParams, Patch, PatchParams},
    runtime::{Controller, controller::Action, watcher::Config},
};
use mcpfault_crds::{
    schedule::{LABEL, McpFaultSchedule},
    spec::McpFaultExperiment,
};
use mcpfault_protocol::time::Time;
use serde_json::json;

use crate::{
    context::{Context, apis},
    experiment_api::FIELD_MANAGER,
};

/// Also makes up for a watch that has fallen silent.
const LOOK_AT_LEAST_EVERY: Duration = Duration::from_secs(60);

pub fn start_controllers(context: &Arc<Context>) {
    let schedule_apis = apis::<McpFaultSchedule>(&context.client, &context.install.namespaces);
    let experiment_apis = apis::<McpFaultExperiment>(&context.client, &context.install.namespaces);
    for (schedules, experiments) in schedule_apis.into_iter().zip(experiment_apis) {
        let retry = |_, error: &kube::Error, _| {
            tracing::warn!(%error, "cannot keep a schedule");
            Action::requeue(Duration::from_secs(5))
        };
        let controller =
            Controller::new(schedules, Config::default()).owns(experiments, Config::default().labels(LABEL));
        let running = controller.run(reconcile, retry, context.clone()).for_each(|_| async {});
        tokio::spawn(context.stopping.clone().run_until_cancelled_owned(running));
    }
}

async fn reconcile(cached: Arc<McpFaultSchedule>, context: Arc<Context>) -> kube::Result<Action> {
    context.leadership.until_held().await;
    let name = cached.name_any();
    let namespace = cached.namespace().unwrap_or_default();
    let schedules = Api::<McpFaultSchedule>::namespaced(context.client.clone(), &namespace);
    let experiments = Api::<McpFaultExperiment>::namespaced(context.client.clone(), &namespace);
    // Read afresh, so that a schedule that was just suspended makes nothing.
    let Some(schedule) = schedules.get_opt(&name).await? else { return Ok(Action::await_change()) };
    if schedule.meta().deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }
    let mut owned = experiments.list(&ListParams::default().labels(&format!("{LABEL}={name}"))).await?.items;
    owned.retain(|experiment| {
        experiment.owner_references().iter().any(|owner| Some(&owner.uid) == schedule.meta().uid.as_ref())
    });
    let mut actions = decide::next(&schedule, &owned, context.is_halted(), Timestamp::now());
    if let Some(experiment) = &actions.create {
        match experiments.create(&Default::default(), experiment).await {
            Err(kube::Error::Api(refusal)) if (400..429).contains(&refusal.code) => {
                actions.mark_refused(&schedule, &refusal.message)
            }
            Err(error) => return Err(error),
            Ok(_) => {}
        }
    }
    if schedule.status.as_ref() != Some(&actions.status) {
        let api_version = McpFaultSchedule::api_version(&());
        let kind = McpFaultSchedule::kind(&());
        let patch = Patch::Apply(json!({"apiVersion": api_version, "kind": kind, "status": actions.status}));
        schedules.patch_status(&name, &PatchParams::apply(FIELD_MANAGER).force(), &patch).await?;
    }
    for old in &actions.delete {
        experiments.delete(old, &Default::default()).await?;
    }
    let until_next =
        actions.status.next_schedule_time.map(|next| Time(next.0.as_microsecond()) - Timestamp::now().into());
    Ok(Action::requeue(until_next.unwrap_or(Duration::MAX).min(LOOK_AT_LEAST_EVERY)))
}
