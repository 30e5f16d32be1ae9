//! Follows one of a sweep's experiments to its end, and aborts it if the sweep has to stop.

use std::{future::pending, time::Duration};

use mcpfault_analysis::saved::SavedRun;
use mcpfault_cluster::client::{
    ClusterRun,
    abort::{self, AbortWait},
    poller::RunPoller,
    sweep_runs::SweepRuns,
};
use mcpfault_crds::{
    status::{ConditionType, Phase, Status},
    steering,
};
use mcpfault_local::Interrupts;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;

use super::{documents::START_DEADLINE, progress::Stop};

const POLL_EVERY: Duration = Duration::from_millis(100);
/// With one of these in its way, an experiment would only wait out its deadline.
const REFUSALS: [&str; 4] = ["Halted", "NamespaceNotEnabled", "NotAllowed", "InvalidSpec"];
/// How much longer than its own limits an experiment may take, as when another operator has to take it over.
const GRACE: Duration = Duration::from_secs(120);
/// A wait that is shorter than this is not worth a word.
const TELL_OF_A_WAIT_AFTER: Duration = Duration::from_secs(3);

/// Watches, from when it is made, for the first reason to stop that does not come from the experiment under way.
pub struct Alarm {
    stop: watch::Receiver<Option<Stop>>,
    _watching: AbortOnDropHandle<()>,
}

pub struct EndedRun {
    /// None if the experiment was deleted.
    pub saved: Option<SavedRun>,
    pub stop: Option<Stop>,
}

impl Alarm {
    pub fn new(runs: &SweepRuns, mut interrupts: Interrupts) -> Alarm {
        let (sender, stop) = watch::channel(None);
        let exposure = runs.clone().first_with_an_exposed_write();
        let watching = tokio::spawn(async move {
            let stop = tokio::select! {
                _ = interrupts.next() => Stop::Interrupted,
                Some(name) = exposure => Stop::Exposed(name),
            };
            sender.send_replace(Some(stop));
            pending().await
        });
        Alarm { stop, _watching: AbortOnDropHandle::new(watching) }
    }

    pub fn raised(&self) -> Option<Stop> {
        self.stop.borrow().clone()
    }

    pub async fn wait(&self) -> Stop {
        let mut stop = self.stop.clone();
        let raised = stop.wait_for(Option::is_some).await;
        raised.ok().and_then(|stop| stop.clone()).unwrap_or(Stop::Interrupted)
    }
}

/// `tell` is given what the experiment waits for. After an error, the experiment is still under way as far as is known.
pub async fn follow(run: &ClusterRun, alarm: &Alarm, tell: impl Fn(&str)) -> anyhow::Result<EndedRun> {
    let mut stop = tokio::select! {
        stop = until_it_ends(run, &tell) => stop,
        stop = alarm.wait() => Some(stop),
    };
    let name = &run.experiment.name;
    if let Some(stop) = &stop {
        let reason = match stop {
            Stop::Interrupted => "its sweep was interrupted".into(),
            Stop::Stopped(_) => "its sweep could not go on".into(),
            Stop::Exposed(other) => format!("experiment {other} of its sweep has an exposed write"),
        };
        let aborted = abort::with_retries(run, &reason, AbortWait::UntilEnded, pending::<()>()).await;
        anyhow::ensure!(
            aborted.is_stopping,
            "experiment {name} could not be aborted, and goes on to the end of its stage. Try: mcpfault abort -n {} {name}",
            run.experiment.namespace
        );
    }
    if run.resource().await?.is_none() {
        return Ok(EndedRun { saved: None, stop });
    }
    let saved = run.saved().await?;
    if saved.report.overall.totals.exposed_writes.is_some() {
        stop = Some(Stop::Exposed(name.clone()));
    }
    if !saved.report.phase.is_final() {
        let why = stop.map(|stop| stop.in_words(&run.experiment.namespace)).unwrap_or_default();
        anyhow::bail!(
            "{why} Experiment {name} is to be aborted, but no operator has ended it. Without one, there are no faults"
        );
    }
    Ok(EndedRun { saved: Some(saved), stop })
}

/// None if it has run to its end, and nobody has tried to stop it.
async fn until_it_ends(run: &ClusterRun, tell: impl Fn(&str)) -> Option<Stop> {
    let name = &run.experiment.name;
    let stopped = |why: &str| Some(Stop::Stopped(format!("experiment {name} {why}")));
    let longest = START_DEADLINE + run.experiment.length() + run.experiment.settle + GRACE;
    let began = Instant::now();
    let mut deadline = began + longest;
    let mut poller = RunPoller::new(run);
    let mut last_told = String::new();
    loop {
        // Through trouble with the API server, the last copy stands.
        let trouble = poller.refresh().await.err().map(|error| format!("{error:#}"));
        let status = match poller.latest().await {
            Ok(Some(polled)) => polled.status,
            Ok(None) => return stopped("has no operator"),
            Err(_) => return stopped("was deleted"),
        };
        let obstacle = status.condition(ConditionType::Attached).filter(|attached| attached.status == "False");
        match status.phase {
            Phase::Aborted => return stopped(&format!("has ended early: {}", why_it_ended(&status))),
            // An abort or a pause may come just as it ends.
            Phase::Completed if poller.has_annotation(steering::PAUSED) => return stopped("was paused as it ended"),
            Phase::Completed if poller.has_annotation(steering::ABORT) => return stopped("was to be aborted"),
            Phase::Completed => return None,
            Phase::Paused => deadline = Instant::now() + longest,
            _ if Instant::now() > deadline => return stopped("has not ended in time"),
            _ => {}
        }
        if let Some(refusal) = obstacle.filter(|obstacle| REFUSALS.contains(&obstacle.reason.as_str())) {
            return stopped(&format!("cannot start: {}", refusal.message));
        }
        let held_back = status.condition(ConditionType::FaultsAllowed).filter(|allowed| allowed.status == "False");
        let waits_for = trouble.or(obstacle.or(held_back).map(|condition| condition.message.clone()));
        if let Some(message) = waits_for.filter(|message| *message != last_told)
            && began.elapsed() > TELL_OF_A_WAIT_AFTER
        {
            tell(&message);
            last_told = message;
        }
        sleep(POLL_EVERY).await;
    }
}

fn why_it_ended(status: &Status) -> &str {
    status.condition(ConditionType::Complete).map_or("", |complete| &complete.message)
}
