//! Makes a sweep's runs: in this process or each in its own, and on the real servers or on their stand-ins.

use std::{future::pending, time::Duration};

use mcpfault_analysis::trace::TraceLine;
use mcpfault_local::{
    Upstreams, saved,
    stand_in::{RunRules, StandIns, Stop},
};
use tokio::{sync::Mutex, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{
    cell_process::{self, Assignment},
    order::{RunEnd, RunOrder},
};
use crate::{
    outcome::{CommandEnd, RunEvidence},
    runner::AgentRunner,
};

pub struct Launcher<'a> {
    pub upstreams: &'a Upstreams,
    pub command: &'a [String],
    /// Only where runs are live and one at a time. They then share the proxies' addresses, and what `--reset` leaves running.
    pub own_runner: Option<Mutex<AgentRunner<'a>>>,
    /// None in a live sweep.
    pub stand_ins: Option<StandIns>,
    pub interrupted: CancellationToken,
}

pub struct EndedRun {
    pub ended: RunEnd,
    pub lines: Vec<TraceLine>,
    /// With its start and any scripts.
    pub whole_time: Duration,
    /// These three are what the stand-ins saw.
    pub stop: Option<Stop>,
    pub first_look: Option<String>,
    pub writes_made: usize,
}

impl EndedRun {
    pub fn evidence(&self) -> RunEvidence<'_> {
        let end = match &self.stop {
            Some(stop) => CommandEnd::Unanswered(stop.why.clone()),
            None => self.ended.end.clone(),
        };
        RunEvidence {
            report: &self.ended.report,
            lines: &self.lines,
            end,
            verify_failed: self.ended.verify_failure.is_some(),
        }
    }
}

impl Launcher<'_> {
    /// None if it was interrupted. `rules` count only where there are stand-ins.
    pub async fn run(&self, order: RunOrder, rules: RunRules) -> anyhow::Result<Option<EndedRun>> {
        if self.interrupted.is_cancelled() {
            return Ok(None);
        }
        let began = Instant::now();
        let trace = order.directory.join("trace.jsonl");
        let stand_in = match &self.stand_ins {
            Some(stand_ins) => Some(stand_ins.start_run(rules).await?),
            None => None,
        };
        let ended = if let Some(runner) = &self.own_runner {
            order.carry_out(&mut *runner.lock().await, self.upstreams, self.command, Box::pin(pending())).await?
        } else {
            let names = self.upstreams.all.iter().map(|upstream| upstream.name.clone()).collect();
            let assignment = Assignment { order, names, detours: stand_in.as_ref().map(|run| run.detours.clone()) };
            let unanswered = async {
                match &stand_in {
                    Some(run) => run.until_stopped().await.why,
                    None => pending().await,
                }
            };
            cell_process::start(&assignment, unanswered, &self.interrupted).await?
        };
        let Some(ended) = ended else {
            self.interrupted.cancel();
            return Ok(None);
        };
        Ok(Some(EndedRun {
            ended,
            lines: saved::read_whole_trace(&trace)?,
            whole_time: began.elapsed(),
            stop: stand_in.as_ref().and_then(|run| run.stop()),
            first_look: stand_in.as_ref().and_then(|run| run.first_look()),
            writes_made: stand_in.as_ref().map_or(0, |run| run.writes_made()),
        }))
    }

    /// Ends the real stdio servers, and whatever `--reset` has left running.
    pub async fn stop(&self) {
        if let Some(runner) = &self.own_runner {
            runner.lock().await.stop().await;
        }
        if let Some(stand_ins) = &self.stand_ins {
            stand_ins.stop().await;
        }
    }
}
