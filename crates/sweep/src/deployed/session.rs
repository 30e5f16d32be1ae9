//! One process's work on a sweep of deployed agents, from the preflight to the results.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use kube::Client;
use mcpfault_analysis::{and_list, count, report::CauseKind, saved::SavedRun};
use mcpfault_cluster::{
    client::{agent_pods::AgentPods, forward::McpEndpoint, sweep_runs::SweepRuns},
    preflight::{self, Purpose},
    sweep_marks::NAMES_VALUES_ANNOTATION,
};
use mcpfault_crds::{file, status::Verdict};
use mcpfault_ingest::tools::ServerTools;
use mcpfault_local::Interrupts;
use mcpfault_protocol::time::Time;
use serde_json::json;
use tempfile::TempDir;

use super::{
    documents,
    following::Alarm,
    options::DeployedOptions,
    pacing::{self, CallCounts},
    progress::{DeployedProgress, RESUMED_WITHIN, Stop, TrialsProgress},
    survey::{self, Survey},
    trial,
    trials::Trials,
    user::{DeployedUser, ShownPlan},
};
use crate::{
    cell_result::CellResult,
    files::{BASELINE, PROGRESS, SweepFiles},
    plan::Scope,
    results::{SweepEnd, SweepResults},
};

pub struct DeployedSweep<User> {
    pub options: DeployedOptions,
    /// Its namespace is the one that is swept.
    pub client: Client,
    pub endpoint: McpEndpoint,
    pub files: SweepFiles,
    pub user: User,
}

pub enum DeployedEnd {
    /// A dry run gets no further.
    Planned(ShownPlan),
    Swept(Box<SweepEnd>),
}

impl<User: DeployedUser> DeployedSweep<User> {
    pub async fn run(mut self, interrupts: Interrupts) -> anyhow::Result<DeployedEnd> {
        let end = self.watch_and_try(interrupts).await;
        if let Err(error) = &end
            && !self.options.is_a_dry_run
        {
            let why = format!("The sweep has stopped with an error: {error:#}");
            if let Err(unposted) = self.user.notify(&SweepResults::inconclusive(String::new()), Some(&why)).await {
                self.user.tell(&format!("warning: {unposted:#}"));
            }
        }
        end
    }

    async fn watch_and_try(&mut self, interrupts: Interrupts) -> anyhow::Result<DeployedEnd> {
        let mut progress = self.progress_so_far().await?;
        let runs = SweepRuns::new(&self.client, &progress.id);
        let alarm = Alarm::new(&runs, interrupts);
        if progress.trials.is_none() {
            self.options.scope.cells = self.options.failed.as_deref().map(SweepResults::failed_in).transpose()?;
            self.refuse_unnamed_faults()?;
        }
        let trials =
            Trials { options: &self.options, client: &self.client, files: &self.files, user: &self.user, runs, alarm };
        if let Some(stop) = trials.take_up_the_last(&mut progress).await? {
            return self.finish(&progress, Some(stop), &trials).await;
        }
        let listed = tokio::select! {
            listed = self.preflight() => listed?,
            stop = trials.alarm.wait() => return self.finish(&progress, Some(stop), &trials).await,
        };

        let mut watched = None;
        if progress.trials.is_none() {
            let run = match self.watch(&mut progress, &trials).await? {
                Ok(run) => run,
                Err(stop) => return self.finish(&progress, Some(stop), &trials).await,
            };
            let scratch = self.files.scratch()?;
            trials.write_run(&scratch.path().join(BASELINE), &run)?;
            watched = Some((scratch, self.learn_from(&run, listed, progress.baseline.as_deref()).await?));
        }
        let known =
            watched.as_ref().map(|(_, learned)| learned).or(progress.trials.as_ref()).context("it has not watched")?;
        let plan = self.plan(known)?;
        if self.options.is_a_dry_run {
            return Ok(DeployedEnd::Planned(plan));
        }
        if plan.outlook.trials > 0 {
            tokio::select! {
                agreed = self.user.confirm(&plan) => agreed?,
                _ = trials.alarm.wait() => bail!("interrupted"),
            }
        }
        if let Some((scratch, learned)) = watched {
            progress.trials = Some(TrialsProgress { planned_requests: plan.outlook.most_requests, ..learned });
            self.start_over(&mut progress, scratch, &trials)?;
        }
        match trials.run_all(&mut progress).await {
            Ok(stop) => self.finish(&progress, stop, &trials).await,
            Err(error) => {
                // What it has found so far stands. The first error says more than any that this may meet.
                _ = self.files.write_results(&progress.results(None, &self.options));
                Err(error)
            }
        }
    }

    /// That of the sweep which the same command left unfinished, unless it is out of date. Otherwise a new one.
    async fn progress_so_far(&self) -> anyhow::Result<DeployedProgress> {
        let mut earlier: Option<DeployedProgress> = self.files.progress();
        let baseline = match (&self.options.baseline, &mut earlier) {
            (None, _) => None,
            // The unfinished sweep has replaced that file with its own results so far.
            (Some(path), Some(earlier)) if self.files.are_the_results_at(path) && earlier.baseline.is_some() => {
                earlier.baseline.take()
            }
            (Some(path), _) => Some(self.files.baseline(path)?),
        };
        // A dry run saves nothing, so it makes no experiment under another sweep's id.
        let may_go_on = |earlier: &DeployedProgress| earlier.trials.is_some() || !self.options.is_a_dry_run;
        if let Some(earlier) =
            earlier.filter(|earlier| earlier.fingerprint == self.options.fingerprint() && may_go_on(earlier))
        {
            match self.why_out_of_date(&earlier).await? {
                Some(why) => {
                    self.user.tell(&format!("the last sweep is unfinished, but {why}, so this one starts afresh"))
                }
                None => {
                    if let Some(trials) = &earlier.trials {
                        let cells = count(trials.hit.len() as u64, "cell");
                        let file = self.options.out.join(PROGRESS);
                        self.user.tell(&format!(
                            "going on with the last sweep, after {cells}. To start afresh, remove {}",
                            file.display()
                        ));
                    }
                    return Ok(DeployedProgress { baseline, ..earlier });
                }
            }
        }
        Ok(DeployedProgress {
            fingerprint: self.options.fingerprint(),
            id: format!("{:06x}", getrandom::u32()? >> 8),
            saved_at: Time::now(),
            baseline,
            experiments_made: 0,
            under_way: None,
            trials: None,
        })
    }

    /// `--failed` must not pass for want of a fault that is tried only by name.
    fn refuse_unnamed_faults(&self) -> anyhow::Result<()> {
        let Scope { faults: None, cells: Some(failed), .. } = &self.options.scope else { return Ok(()) };
        let wanted = survey::wanted_faults(None);
        match failed.iter().find(|cell| !wanted.contains(&cell.fault)) {
            Some(cell) => bail!("--failed: a cell failed under {0}, which is tried only with --fault {0}", cell.fault),
            None => Ok(()),
        }
    }

    async fn why_out_of_date(&self, earlier: &DeployedProgress) -> anyhow::Result<Option<String>> {
        if Time::now() - earlier.saved_at > RESUMED_WITHIN {
            return Ok(Some("it is over 12 hours old".into()));
        }
        let Some(trials) = &earlier.trials else { return Ok(None) };
        let pods = AgentPods::read(&self.client).await?;
        let with_new_images = trials.images.iter().filter(|(agent, images)| !pods.images(agent).is_subset(images));
        let changed = Vec::from_iter(with_new_images.map(|(agent, _)| agent));
        Ok((!changed.is_empty()).then(|| format!("the image of {} has changed", and_list(changed))))
    }

    /// Gives the servers whose tools could be listed.
    async fn preflight(&self) -> anyhow::Result<Vec<ServerTools>> {
        let document = documents::for_preflight(&self.options).to_string();
        let manifest =
            file::parse(document.as_bytes(), 0).map_err(|error| anyhow::anyhow!("the sweep {error}"))?.remove(0);
        let preflight = preflight::run(self.client.clone(), manifest, Purpose::Sweep, &self.endpoint, None).await?;
        self.user.checked(&preflight)?;
        Ok(preflight.servers)
    }

    async fn watch(
        &self,
        progress: &mut DeployedProgress,
        trials: &Trials<'_, User>,
    ) -> anyhow::Result<Result<SavedRun, Stop>> {
        let waited = self.options.stage_timeout;
        self.user.tell(&format!("watching for {waited} with no fault, to learn which agents call which tools"));
        let name = trials.next_name(progress, "watch");
        let mut document = documents::watch(&name, &self.options);
        let Scope { faults, .. } = &self.options.scope;
        if faults.iter().flatten().any(|fault| fault == "partial") {
            document["metadata"]["annotations"] = json!({NAMES_VALUES_ANNOTATION: "true"});
        }
        let ended = trials.make_and_follow(progress, document, None).await?;
        progress.under_way = None;
        trials.save(progress)?;
        match (ended.stop, ended.saved) {
            (Some(stop), _) => Ok(Err(stop)),
            (None, saved) => Ok(Ok(saved.context("the experiment that watched was deleted")?)),
        }
    }

    async fn learn_from(
        &self,
        watched: &SavedRun,
        listed: Vec<ServerTools>,
        baseline: Option<&[CellResult]>,
    ) -> anyhow::Result<TrialsProgress> {
        let were_known = baseline.into_iter().flatten().filter(|cell| cell.verdict != Verdict::Inconclusive);
        let expected = were_known.map(|cell| &cell.key).chain(self.options.scope.cells.iter().flatten());
        let survey = Survey::of(watched, listed, &Vec::from_iter(expected.cloned()), &self.options);
        let pods = AgentPods::read(&self.client).await?;
        let report = &watched.report;
        let began = report.started_at.map(Time::from).unwrap_or_default();
        let has_crashed = |agent: &&String| pods.last_crash(agent).is_some_and(|crash| crash.at >= began);
        let bypassed = report.causes.iter().flatten().filter(|cause| cause.kind == CauseKind::Bypassed);
        let calls = report.traffic.iter().map(|row| row.calls as f64).sum();
        Ok(TrialsProgress {
            images: BTreeMap::from_iter(survey.agents().into_iter().map(|agent| (agent.clone(), pods.images(agent)))),
            crashing_anyway: survey.agents().into_iter().filter(has_crashed).cloned().collect(),
            planned_requests: 0,
            hit: BTreeMap::new(),
            calls: CallCounts { all: calls, hit: 0, seconds: survey.seconds },
            tested_checks: Default::default(),
            warnings: bypassed.map(|cause| cause.message.clone()).chain(report.warnings.iter().cloned()).collect(),
            survey,
        })
    }

    fn plan(&self, known: &TrialsProgress) -> anyhow::Result<ShownPlan> {
        let due = trial::due(&known.survey.plan, &known.hit, &self.options);
        let outlook = pacing::outlook(&due, known.calls, &known.survey, &self.options);
        if let Some(most) = self.options.spec.max_faults {
            let calls = known.calls.hit + outlook.most_calls;
            ensure!(
                calls <= most.into(),
                "the sweep would hit up to {calls} calls, and spec.maxFaults is {most}: narrow it with --hits, --tool or --fault"
            );
        }
        for warning in &known.warnings {
            self.user.tell(&format!("warning: {warning}"));
        }
        Ok(ShownPlan::of(&due, &known.survey, outlook))
    }

    /// Has this sweep take the place of the last in `--out`. `scratch` holds the run that watched.
    fn start_over(
        &self,
        progress: &mut DeployedProgress,
        scratch: TempDir,
        trials: &Trials<'_, User>,
    ) -> anyhow::Result<()> {
        trials.save(progress)?;
        self.files.start_over(&scratch.path().join(BASELINE), &progress.results(None, &self.options))?;
        if let Some(known) = &progress.trials {
            for cell in &known.survey.plan.cells {
                self.files.write_experiment(cell, &documents::of_cell(cell, &known.survey, &self.options))?;
            }
        }
        Ok(())
    }

    async fn finish(
        &self,
        progress: &DeployedProgress,
        stop: Option<Stop>,
        trials: &Trials<'_, User>,
    ) -> anyhow::Result<DeployedEnd> {
        let results = progress.results(stop.as_ref(), &self.options);
        let keeping = async {
            // Until it has a plan, the last sweep's results stay as they are.
            if progress.trials.is_some() && !self.options.is_a_dry_run {
                self.files.write_results(&results)?;
            }
            if !self.options.is_a_dry_run {
                let why_stopped = stop.as_ref().map(|stop| stop.in_words(&self.options.namespace));
                self.user.notify(&results, why_stopped.as_deref()).await?;
            }
            if matches!(stop, None | Some(Stop::Exposed(_))) {
                self.files.remove_progress()?;
            }
            anyhow::Ok(())
        };
        let error = keeping.await.err();
        if stop.is_none()
            && let Err(error) = trials.runs.delete_replaced().await
        {
            self.user.tell(&format!("warning: the experiments of earlier sweeps stay: {error:#}"));
        }
        Ok(DeployedEnd::Swept(Box::new(SweepEnd { results, error })))
    }
}
