//! The runs with no fault, from which a sweep learns the task's calls.
//!
//! A live sweep and a replay need one. A sweep that writes once needs one more for each write: a run stops at the first write that
//! has not been made, faults are [rehearsed](crate::rehearsals) up to there, and the next run makes that write.

use std::{collections::BTreeSet, path::Path, time::Duration};

use anyhow::ensure;
use mcpfault_analysis::count;
use mcpfault_crds::duration::GoDuration;
use mcpfault_ingest::tools::ServerTools;
use mcpfault_local::{
    ServerOptions, Upstreams,
    config::HostConfig,
    listing::ToolLister,
    names,
    stand_in::{RunRules, StandIns, Stop},
    warden::Warden,
};

use super::{
    launcher::EndedRun,
    order::RunOrder,
    pool::{PoolEvent, RunPool},
    progress::{CellsProgress, SweepProgress},
    session::Session,
    user::SweepUser,
};
use crate::{
    cell::{self, fault_free},
    estimate::Pace,
    files::PROGRESS,
    learned::{BaselineObservations, LearnedBehaviour},
    outcome::CommandEnd,
    plan::SweepPlan,
    rehearsals::{Rehearsal, Rehearsals},
    results::Mode,
};

/// For a run with no fault, with no `--timeout`.
const FIRST_TIMEOUT: GoDuration = GoDuration(Duration::from_secs(600));
/// An agent is given longer than the TypeScript SDK's own timeout of 60 s before it is said to hang.
const BASE_TIMEOUT: Duration = Duration::from_secs(90);
const ALLOWED_SLOWDOWN: u32 = 3;
const SHORTEST_QUIET: Duration = Duration::from_secs(1);
/// Each costs a few runs.
const MAX_WRITES: usize = 100;
/// A model that is not recorded may take another way in one run, and the recorded one in the next.
const MAX_TRIES: usize = 3;

pub enum Baseline {
    Learned(Box<CellsProgress>),
    /// The agent fails even with no fault, so nothing could be blamed on one.
    Unusable {
        why: String,
        last_printed: String,
    },
    Interrupted,
}

impl Baseline {
    fn unusable(flaw: &str, run: &EndedRun) -> Baseline {
        let why = format!("Nothing was tried, since even with no fault {flaw}.");
        Baseline::Unusable { why, last_printed: run.ended.last_printed.clone() }
    }
}

impl<User: SweepUser> Session<'_, User> {
    /// The last run with no fault leaves its files in `directory`.
    pub(super) async fn learn(&self, progress: &mut SweepProgress, directory: &Path) -> anyhow::Result<Baseline> {
        let mut pace = Pace::default();
        let run = match &self.launcher.stand_ins {
            Some(stand_ins) if self.options.mode == Mode::Once => {
                self.learn_write_by_write(stand_ins, progress, directory, &mut pace).await?
            }
            _ => self.run_task(directory, false).await?,
        };
        let Some(run) = run else { return Ok(Baseline::Interrupted) };
        if let Some(flaw) = self.flaw_in(&run) {
            return Ok(Baseline::unusable(&flaw, &run));
        }
        let Some(plan) = self.plan_from(&run, progress).await? else { return Ok(Baseline::Interrupted) };
        let spent = self.spent(progress);
        pace.usual = run.whole_time + spent.task_model_time / 2;
        pace.busy = run.whole_time;
        // A real server that is slow to answer a handshake leaves an agent as quiet as a hang does.
        let quiet_before_a_hang =
            if self.options.mode == Mode::Live { run.ended.took.max(SHORTEST_QUIET) } else { SHORTEST_QUIET };
        Ok(Baseline::Learned(Box::new(CellsProgress {
            timeout: self.timeout_after(&run, progress),
            quiet_before_a_hang,
            pace,
            plan,
        })))
    }

    /// Gives the last run, which is the whole task unless it has a flaw.
    async fn learn_write_by_write(
        &self,
        stand_ins: &StandIns,
        progress: &mut SweepProgress,
        directory: &Path,
        pace: &mut Pace,
    ) -> anyhow::Result<Option<EndedRun>> {
        let mut rehearsals = Rehearsals::default();
        let mut is_rehearsed = false;
        let mut has_consent = false;
        let mut tries = 0;
        loop {
            let (writes_before, real_time_before) = (stand_ins.writes(), stand_ins.spending().task_time());
            let run = self.run_task(directory, is_rehearsed).await;
            self.let_a_write_finish(stand_ins).await;
            if stand_ins.writes() > writes_before {
                (is_rehearsed, tries) = (false, 0);
                self.launcher.interrupted.run_until_cancelled(stand_ins.read_again()).await;
            }
            if has_consent {
                self.save(progress)?;
            }
            let Some(run) = run? else { return Ok(None) };
            tries += 1;
            let is_in_doubt = self.unanswered_write().is_some();
            let crashed_at_once = run.ended.failure.is_some() && run.lines.is_empty() && stand_ins.writes() > 0;
            let next_write = match &run.stop {
                _ if is_in_doubt || stand_ins.writes() >= MAX_WRITES || tries > MAX_TRIES => return Ok(Some(run)),
                Some(Stop { next_write: Some(tool), .. }) => tool,
                Some(_) => continue,
                None if crashed_at_once => continue,
                None => return Ok(Some(run)),
            };
            let Some(plan) = self.plan_from(&run, progress).await? else { return Ok(None) };
            if !has_consent {
                self.ask(self.user.confirm_writes(next_write, &plan.learned)).await?;
                has_consent = true;
                self.save(progress)?;
            }
            self.user.rehearsing(next_write, stand_ins.writes() + 1);
            pace.busy = run.whole_time.saturating_sub(stand_ins.spending().task_time() - real_time_before);
            rehearsals.begin(&plan, stand_ins.writes(), self.options.repeats);
            self.rehearse(&mut rehearsals, &plan.learned, self.timeout_after(&run, progress), pace).await?;
            is_rehearsed = true;
        }
    }

    /// Even after an interruption, a write that is on its way gets a moment, so that the sweep can go on from there.
    async fn let_a_write_finish(&self, stand_ins: &StandIns) {
        let given_up = async {
            self.launcher.interrupted.cancelled().await;
            tokio::time::sleep(Duration::from_secs(5)).await;
        };
        tokio::select! {
            () = stand_ins.settle() => {}
            () = given_up => {}
        }
    }

    async fn run_task(&self, directory: &Path, may_write: bool) -> anyhow::Result<Option<EndedRun>> {
        let timeout = self.options.timeout.unwrap_or(FIRST_TIMEOUT);
        let order = RunOrder {
            document: fault_free(&self.declared.tools, self.declared.traffic.as_ref()),
            seed: 1,
            is_the_task: true,
            is_an_outage: false,
            directory: directory.into(),
            timeout,
            quiet_before_a_hang: timeout.0,
            reproduce: None,
        };
        let rules = RunRules { seed: 1, is_the_task: true, may_write, model_requests_before_fault: 0 };
        let run = self.launcher.run(order, rules).await?;
        if let Some(run) = &run {
            ensure!(!run.ended.could_not_run, "the command cannot be run: {}", run.ended.last_printed);
        }
        Ok(run)
    }

    async fn rehearse(
        &self,
        rehearsals: &mut Rehearsals,
        learned: &LearnedBehaviour,
        timeout: GoDuration,
        pace: &mut Pace,
    ) -> anyhow::Result<()> {
        let run_one = async |rehearsal: Rehearsal| {
            let scratch = Warden::get()?.private_directory()?;
            let (order, rules) = self.order_for(&rehearsal.cell, rehearsal.seed, learned, timeout, SHORTEST_QUIET);
            let run = self.launcher.run(RunOrder { directory: scratch.path().join("run"), ..order }, rules).await?;
            anyhow::Ok((rehearsal, run))
        };
        let mut pool = RunPool::new(self.options.jobs, pace.busy);
        loop {
            while pool.has_room()
                && let Some(rehearsal) = rehearsals.next()
            {
                pool.start(&rehearsal.cell.injection.fault.name.clone(), run_one(rehearsal));
            }
            let done = match pool.next().await {
                PoolEvent::Done(done) => done,
                PoolEvent::MayHaveRoom => continue,
                PoolEvent::Empty => return Ok(()),
            };
            if let (rehearsal, Some(run)) = done? {
                pace.record_rehearsal(&rehearsal.cell.injection.fault.name, run.whole_time);
                rehearsals.record(
                    &rehearsal,
                    run.first_look,
                    matches!(run.ended.end, CommandEnd::Hung(_) | CommandEnd::Stuck),
                );
            }
        }
    }

    /// The cells for the calls that this run made. None if it was interrupted.
    async fn plan_from(&self, run: &EndedRun, progress: &SweepProgress) -> anyhow::Result<Option<SweepPlan>> {
        let upstreams = self.launcher.upstreams;
        let called: BTreeSet<&str> = run.lines.iter().map(|line| line.server.as_str()).collect();
        let listed = match &self.launcher.stand_ins {
            Some(stand_ins) => stand_ins.tools(),
            None => {
                let listing = list_tools(&self.options.servers, upstreams, &called);
                let Some(listed) = self.launcher.interrupted.run_until_cancelled(listing).await else {
                    return Ok(None);
                };
                listed?
            }
        };
        let spent = self.spent(progress);
        let on_http = upstreams.servers().filter(|upstream| upstream.proxy_url().is_some());
        let learned = LearnedBehaviour::from(BaselineObservations {
            lines: &run.lines,
            listed,
            http_servers: on_http.map(|upstream| upstream.name.clone()).collect(),
            declared: self.declared.tools.clone(),
            traffic: self.declared.traffic.clone(),
            model_tokens: run.ended.report.overall.totals.model_tokens,
            unseen_model_time: spent.task_model_time.checked_div(spent.task_model_requests).unwrap_or_default(),
        });
        self.declare(&learned)?;
        Ok(Some(SweepPlan::new(learned, progress.scope.clone())))
    }

    /// Has the stand-ins judge calls by what the cells' guards are going to be told.
    pub(super) fn declare(&self, learned: &LearnedBehaviour) -> anyhow::Result<()> {
        if let Some(stand_ins) = &self.launcher.stand_ins {
            stand_ins.declare(&cell::experiment(fault_free(&learned.tools, None))?);
        }
        Ok(())
    }

    fn timeout_after(&self, run: &EndedRun, progress: &SweepProgress) -> GoDuration {
        let spent = self.spent(progress);
        let usual = run.ended.took + spent.task_time();
        self.options
            .timeout
            .unwrap_or(GoDuration(BASE_TIMEOUT + Duration::from_secs(usual.as_secs()) * ALLOWED_SLOWDOWN))
    }

    /// What makes the run with no fault unfit to learn from, if anything does.
    fn flaw_in(&self, run: &EndedRun) -> Option<String> {
        let writes = self.launcher.stand_ins.as_ref().map_or(0, StandIns::writes);
        let advice = if self.options.mode == Mode::Replay { RECORD_AGAIN } else { VARIES };
        if let Some(tool) = self.unanswered_write() {
            let cause = run.stop.iter().filter(|stop| !stop.is_unrecorded).map(|stop| format!(" ({})", stop.why));
            let (cause, progress) = (String::from_iter(cause), self.files.out.path.join(PROGRESS));
            return Some(format!(
                "{tool} was sent and got no answer{cause}. See whether it was carried out. To start afresh, which makes \
                each of the task's writes again, remove {}",
                progress.display()
            ));
        }
        match &run.stop {
            Some(_) if writes >= MAX_WRITES => {
                return Some(format!("the task makes over {MAX_WRITES} writes: sweep it with --reset"));
            }
            Some(Stop { why, is_unrecorded: true, .. }) => return Some(format!("{why}. {advice}")),
            Some(Stop { why, .. }) => return Some(why.clone()),
            None => {}
        }
        if let Some(how) = &run.ended.failure {
            return Some(format!("the agent fails ({how})"));
        }
        if let Some(how) = &run.ended.verify_failure {
            return Some(format!("--verify fails ({how})"));
        }
        let calls = Vec::from_iter(run.lines.iter().filter(|line| !line.call.is_to_a_model()));
        if calls.is_empty() {
            return Some(NO_CALLS.into());
        }
        if !calls.iter().any(|line| line.answer.is_clean()) {
            return Some(NO_CLEAN_ANSWER.into());
        }
        if run.writes_made < writes {
            return Some(format!(
                "the agent makes {} of the task's {}. {advice}",
                run.writes_made,
                count(writes as u64, "write")
            ));
        }
        None
    }
}

const RECORD_AGAIN: &str = "If the agent is meant to have changed so, record it again";
const VARIES: &str = "It does not do the same in each run: give --model-api, so that its model's answers are repeated, or else --reset or --live";
const NO_CLEAN_ANSWER: &str = "every call got an error or no answer: see to the servers' keys and data";
const NO_CALLS: &str = "no tool call reached mcpfault: have the agent use {config}, MCPFAULT_CONFIG or MCPFAULT_URL";

/// Lists the tools of the `called` servers. One that does not answer, as when it wants a sign-in, is left out, and its
/// tools are learned from the trace.
async fn list_tools(
    servers: &ServerOptions,
    upstreams: &Upstreams,
    called: &BTreeSet<&str>,
) -> anyhow::Result<Vec<ServerTools>> {
    let lister = ToolLister::unattended(servers.frontend);
    let mut listings = Vec::new();
    for (argument, upstream) in servers.urls.iter().zip(&upstreams.all) {
        if called.contains(upstream.name.as_str()) {
            let (_, url) = names::name_and_url(argument)?;
            listings.push((upstream.name.clone(), lister.at_url(&upstream.name, url).await));
        }
    }
    let config = servers.config.as_deref().map(HostConfig::read).transpose()?;
    for server in config.into_iter().flat_map(|config| config.servers) {
        if called.contains(server.name.as_str()) {
            listings.push((server.name.clone(), lister.in_config(&server).await));
        }
    }
    Ok(listings
        .into_iter()
        .filter_map(|(name, listed)| Some(ServerTools { name, tools: listed.ok()?.tools, pods: None }))
        .collect())
}
