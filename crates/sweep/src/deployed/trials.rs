//! Makes a sweep's experiments one after another, and saves its progress around each.

use std::{path::Path, time::Duration};

use anyhow::Context;
use kube::Client;
use mcpfault_analysis::saved::SavedRun;
use mcpfault_cluster::client::{agent_pods::AgentPods, sweep_runs::SweepRuns};
use mcpfault_crds::{spec::McpFaultExperiment, status::Phase};
use mcpfault_protocol::{digest::HashKey, time::Time};
use serde_json::Value;
use tokio::time::Instant;

use super::{
    documents,
    following::{self, Alarm, EndedRun},
    options::DeployedOptions,
    pacing,
    progress::{DeployedProgress, ExperimentUnderWay, Stop, TrialsProgress},
    recording::{DecidedCells, EndedTrial},
    trial::{self, Trial},
    user::DeployedUser,
};
use crate::{cell_result::CellResult, files::SweepFiles};

/// The pages take longer to write the more cells there are, so they are not written after every trial.
const WRITE_RESULTS_EVERY: Duration = Duration::from_secs(30);

pub struct Trials<'a, User> {
    pub options: &'a DeployedOptions,
    pub client: &'a Client,
    pub files: &'a SweepFiles,
    pub user: &'a User,
    pub runs: SweepRuns,
    pub alarm: Alarm,
}

impl<User: DeployedUser> Trials<'_, User> {
    /// Runs trials until all are done, or the sweep has to stop.
    pub async fn run_all(&self, progress: &mut DeployedProgress) -> anyhow::Result<Option<Stop>> {
        let mut written_at = Instant::now();
        loop {
            let known = progress.trials.as_ref().context("it has not watched")?;
            let next = trial::due(&known.survey.plan, &known.hit, self.options).into_iter().next();
            let (Some(trial), None) = (next, self.alarm.raised()) else {
                return Ok(self.alarm.raised());
            };
            let injection = trial.injection(&known.survey.plan);
            let name = self.next_name(progress, &format!("{}-{}", injection.call.tool, injection.fault.name));
            let calm = pacing::calm_before(&trial, known.calls, &known.survey, self.options);
            let document = documents::of_trial(&name, &trial, calm, &known.survey, self.options);

            let began = Instant::now();
            let ended = self.make_and_follow(progress, document, Some(trial)).await?;
            if let Some(stop) = self.take_in(progress, ended, Some(began)).await? {
                return Ok(Some(stop));
            }
            if written_at.elapsed() > WRITE_RESULTS_EVERY {
                self.files.write_results(&progress.results(None, self.options))?;
                written_at = Instant::now();
            }
        }
    }

    /// Takes in the experiment that a killed sweep has left, once that has ended.
    pub async fn take_up_the_last(&self, progress: &mut DeployedProgress) -> anyhow::Result<Option<Stop>> {
        let Some(under_way) = &progress.under_way else { return Ok(None) };
        let Some(run) = self.runs.find(&under_way.name).await? else {
            // The sweep may have been killed just before it made it, but it may as well have been deleted since.
            return self.take_in(progress, EndedRun { saved: None, stop: None }, None).await;
        };
        let had_ended = run.as_found.has_ended();
        if !had_ended {
            self.user.tell(&format!("waiting for experiment {}, which the last sweep has left", under_way.name));
        }
        let mut ended =
            following::follow(&run, &self.alarm, |news| self.user.tell(&format!("waiting: {news}"))).await?;
        // Whoever gives the command again means to go on after whatever had stopped it.
        if had_ended && matches!(ended.stop, Some(Stop::Stopped(_))) {
            ended.stop = None;
        }
        self.take_in(progress, ended, None).await
    }

    pub fn next_name(&self, progress: &DeployedProgress, subject: &str) -> String {
        documents::as_a_name(&format!("sweep-{}-{}-{subject}", progress.id, progress.experiments_made))
    }

    pub async fn make_and_follow(
        &self,
        progress: &mut DeployedProgress,
        document: Value,
        trial: Option<Trial>,
    ) -> anyhow::Result<EndedRun> {
        let experiment: McpFaultExperiment = serde_json::from_value(document)?;
        let label = self.label_for(trial.as_ref(), progress.trials.as_ref());
        let name = experiment.metadata.name.clone().unwrap_or_default();
        progress.under_way = Some(ExperimentUnderWay { name: name.clone(), trial });
        progress.experiments_made += 1;
        self.save(progress)?;
        let run = match self.runs.create(experiment, &label).await {
            Ok(run) => run,
            Err(error) => {
                if matches!(self.runs.find(&name).await, Ok(None)) {
                    progress.under_way = None;
                    self.save(progress)?;
                }
                return Err(error.context(format!("cannot make experiment {name}")));
            }
        };
        following::follow(&run, &self.alarm, |news| self.user.tell(&format!("waiting: {news}"))).await
    }

    /// A dry run leaves an unfinished sweep of the same `--out` as it is.
    pub fn save(&self, progress: &mut DeployedProgress) -> anyhow::Result<()> {
        if self.options.is_a_dry_run {
            return Ok(());
        }
        progress.saved_at = Time::now();
        self.files.write_progress(progress)
    }

    pub fn write_run(&self, directory: &Path, run: &SavedRun) -> anyhow::Result<()> {
        let out = self.files.out.claim_inside(directory)?;
        out.write_lines("trace.jsonl", &run.lines)?;
        out.write_report(run)
    }

    /// The same for any sweep that tries the same thing on the same traffic.
    fn label_for(&self, trial: Option<&Trial>, known: Option<&TrialsProgress>) -> String {
        let spec = &self.options.spec;
        let subject = match trial.zip(known) {
            Some((trial, known)) => {
                let injection = trial.injection(&known.survey.plan);
                format!("{:?}", (&injection.call.server, &injection.call.tool, &injection.fault.name))
            }
            None => format!("{:?}", spec.targets),
        };
        format!("{:?}", HashKey::from_seed(0).digest(&[subject.as_bytes(), format!("{:?}", spec.traffic).as_bytes()]))
    }

    /// Records the experiment that was under way. `began` is when this process set about making it.
    async fn take_in(
        &self,
        progress: &mut DeployedProgress,
        EndedRun { saved, stop }: EndedRun,
        began: Option<Instant>,
    ) -> anyhow::Result<Option<Stop>> {
        let under_way = progress.under_way.take();
        let (Some(ExperimentUnderWay { name, trial: Some(trial) }), Some(known)) = (under_way, &mut progress.trials)
        else {
            return Ok(stop);
        };
        let Some(run) = saved else {
            for index in &trial.cells {
                known.lose(*index, &trial);
            }
            self.save(progress)?;
            return Ok(stop);
        };
        let pods = AgentPods::read(self.client).await?;
        let was_interrupted = stop == Some(Stop::Interrupted);
        let decided =
            known.record(&EndedTrial { trial: &trial, run: &run, pods: &pods, was_interrupted }, self.options);
        count_calls(known, &run, began.filter(|_| run.report.phase == Phase::Completed).map(|began| began.elapsed()));
        self.write_cells(known, &decided, &run)?;
        let cells = known.grid_cells(&decided);
        self.save(progress)?;
        if let Err(error) = self.runs.note_cells(&name, &cells).await {
            self.user.tell(&format!("warning: the metrics lack the cells of experiment {name}: {error:#}"));
        }
        Ok(stop)
    }

    fn write_cells(&self, known: &TrialsProgress, decided: &DecidedCells, run: &SavedRun) -> anyhow::Result<()> {
        let plan = &known.survey.plan;
        let due = trial::due(plan, &known.hit, self.options);
        let left = pacing::outlook(&due, known.calls, &known.survey, self.options);
        let to_try = plan.cells.iter().filter(|cell| known.survey.rate_of(&cell.injection.call) > 0.0).count();
        let done_before = to_try - due.iter().map(|trial| trial.cells.len()).sum::<usize>() - decided.tried.len();
        for (number, (index, report)) in (1..).zip(&decided.tried) {
            let cell = &plan.cells[*index];
            let own_run = SavedRun { report: report.clone(), lines: run.lines.clone(), transcript: Vec::new() };
            self.write_run(&self.files.out.path.join(cell.run_path(1)), &own_run)?;
            self.files.write_experiment(cell, &documents::of_cell(cell, &known.survey, self.options))?;
            let result = CellResult::of(cell, |_, _| String::new());
            self.user.cell_done(&result, &cell.outcomes[0], done_before + number, to_try, &left);
        }
        Ok(())
    }
}

/// `took` includes the moments before and after the run, in which calls are taken to have come at their usual rate.
fn count_calls(known: &mut TrialsProgress, run: &SavedRun, took: Option<Duration>) {
    let report = &run.report;
    let recorded = report.started_at.zip(report.finished_at).map(|(from, to)| Time::from(to) - Time::from(from));
    let recorded = recorded.unwrap_or_default();
    let unseen = took.unwrap_or_default().saturating_sub(recorded);
    let seen: u64 = report.traffic.iter().map(|row| row.calls).sum();
    known.calls.all += seen as f64 + unseen.as_secs_f64() * known.survey.total_rate();
    known.calls.hit += report.overall.totals.faults;
    known.calls.seconds += (recorded + unseen).as_secs_f64();
}
