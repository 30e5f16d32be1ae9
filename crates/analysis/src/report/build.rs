//! Builds a report from an analysis as it stands.

use std::collections::BTreeMap;

use mcpfault_crds::status::{Phase, Pods};
use mcpfault_protocol::{record::Remark, time::Time};

use super::{BaselineComparison, CheckReport, FORMAT_VERSION, FaultReport, RemarkReport, Report, ReportRow, StageRow};
use crate::{
    Analysis, RunEnding,
    checks::RunningCheck,
    figures::{Figures, divide, ratio, round},
    plural::count,
    tally::{Tally, TallyLabels},
};

impl Analysis {
    /// The report as things stand. Whoever runs the sidecars adds the conditions about them.
    pub fn report(&self) -> Report {
        let stages = self.stage_rows();
        let stage_ends_at = if self.run.ending.is_none() { self.run.stage_runs_out } else { None };
        let finished_at = if self.finished { self.ended_at() } else { None };
        let mut report = Report {
            format_version: FORMAT_VERSION,
            experiment: self.run.experiment.name.clone(),
            namespace: self.run.experiment.namespace.clone(),
            phase: self.phase(),
            stage: stages.last().map(|stage| stage.name.clone()),
            stage_started_at: self.run.stage_starts.last().map(|at| (*at).into()),
            stage_ends_at: stage_ends_at.map(Into::into),
            is_settling: self.run.is_settling_at(self.run.now) && !self.finished,
            interruptions: self.run.interruptions.clone(),
            seed: self.run.experiment.seed,
            started_at: self.run.stage_starts.first().map(|at| (*at).into()),
            finished_at: finished_at.map(Into::into),
            pods: Pods { cut_connections: self.run.bypasses.cut_connections, ..self.pods },
            bypassing_callers: self.run.bypasses.callers.iter().cloned().collect(),
            exposed_writes: self.exposures.exposed.writes.clone(),
            exposure: self.exposures.exposed.warning(),
            overall: self.overall_figures(),
            checks: self.check_reports(&self.checks),
            faults: self.fault_reports(),
            stages,
            servers: self.rows(|labels| &labels.server),
            tools: self.rows(|labels| &labels.tool),
            agents: self.rows(|labels| &labels.agent),
            timeline: self.timeline(),
            lost_records: self.lost_records,
            unread: self.unread.clone(),
            turned_away: self.turned_away.clone(),
            unknown_names: self.run.unknown_names.iter().map(|name| name.message.clone()).collect(),
            ..Report::default()
        };
        report.blindness.extend(self.run.blind_spots.of_anyone_since(self.started_at().unwrap_or(Time::MAX)));
        report.blindness.extend(report.checks.iter().filter_map(|check| check.blindness));
        report.warnings = self.warnings(&report);
        report.causes = Some(self.causes(&report));
        self.add_replies_to(&mut report);
        report.agent_verdicts = self.agent_verdicts();
        if self.finished {
            report.traffic = self.traffic();
        }
        report.decide();
        report.state_conditions(self.run.now);
        report
    }

    fn stage_rows(&self) -> Vec<StageRow> {
        let mut rows = Vec::new();
        let reached = self.run.experiment.stages.iter().take(self.run.stage_starts.len());
        for (index, stage) in reached.enumerate() {
            let cells = self.run.tallies.cells.iter().filter(|(labels, _)| labels.stage == stage.name);
            let figures = Figures::over(cells.map(|(_, tally)| tally));
            let seconds = round(self.run.stage_length(index).as_secs_f64());
            let calls_per_second = divide(Some(figures.totals.calls as f64), Some(seconds));
            rows.push(StageRow {
                name: stage.name.clone(),
                seconds,
                figures,
                calls_per_second,
                against_baseline: None,
            });
        }
        if let Some(baseline) = self.run.experiment.baseline()
            && baseline < rows.len()
        {
            for index in (0..rows.len()).filter(|index| *index != baseline) {
                rows[index].against_baseline = Some(rows[index].compare_with(&rows[baseline]));
            }
        }
        rows
    }

    fn phase(&self) -> Phase {
        match &self.run.ending {
            Some((_, RunEnding::Aborted(_))) if self.finished => Phase::Aborted,
            Some(_) if self.finished => Phase::Completed,
            _ if self.run.stage_starts.is_empty() => Phase::Attaching,
            _ if self.run.is_paused => Phase::Paused,
            _ => Phase::Running,
        }
    }

    pub(super) fn check_reports(&self, checks: &[RunningCheck]) -> Vec<CheckReport> {
        let report = |check: &RunningCheck| {
            let conclusion = check.conclude(&self.run, self.replies.closed_summary());
            CheckReport {
                name: check.name.clone(),
                kind: check.kind.into(),
                result: conclusion.result,
                message: conclusion.message,
                samples: conclusion.samples,
                evidence: conclusion.evidence,
                agents: conclusion.agents,
                blindness: conclusion.blindness,
                is_provisional: check.is_provisional() && !self.finished,
                reproduce: None,
            }
        };
        checks.iter().map(report).collect()
    }

    fn fault_reports(&self) -> Vec<FaultReport> {
        let mut fired: BTreeMap<(&str, &str), u64> = BTreeMap::new();
        for (labels, tally) in &self.run.tallies.cells {
            for (fault, hits) in &tally.hits {
                *fired.entry((&labels.stage, fault)).or_default() += hits;
            }
        }
        let faults =
            self.run.experiment.stages.iter().flat_map(|stage| stage.faults.iter().map(move |fault| (stage, fault)));
        let reports = faults.map(|(stage, fault)| {
            let remarks = self.run.tallies.remarks.iter().filter(|((s, f, _), _)| *s == stage.name && *f == fault.name);
            let remark = |((.., reason), calls): (&(String, String, Remark), &u64)| RemarkReport {
                reason: *reason,
                calls: *calls,
                message: format!("{} {}", count(*calls, "call"), reason.explain()),
            };
            FaultReport {
                stage: stage.name.clone(),
                name: fault.name.clone(),
                kind: fault.effect.kind().into(),
                enabled: fault.enabled,
                fired: fired.get(&(stage.name.as_str(), fault.name.as_str())).copied().unwrap_or(0),
                remarks: remarks.map(remark).collect(),
            }
        });
        reports.collect()
    }

    fn rows(&self, name: fn(&TallyLabels) -> &String) -> Vec<ReportRow> {
        let mut groups: BTreeMap<&String, Vec<&Tally>> = BTreeMap::new();
        for (labels, tally) in &self.run.tallies.cells {
            groups.entry(name(labels)).or_default().push(tally);
        }
        groups
            .into_iter()
            .map(|(name, tallies)| ReportRow { name: name.clone(), figures: Figures::over(tallies) })
            .collect()
    }
}

impl StageRow {
    fn compare_with(&self, baseline: &StageRow) -> BaselineComparison {
        let tokens_per_call = |row: &StageRow| ratio(row.figures.totals.tool_tokens, row.figures.totals.calls);
        let mean_seconds = |row: &StageRow| row.figures.call_seconds.map(|seconds| seconds.mean);
        BaselineComparison {
            calls_per_second: divide(self.calls_per_second, baseline.calls_per_second),
            tokens_per_call: divide(tokens_per_call(self), tokens_per_call(baseline)),
            call_seconds: divide(mean_seconds(self), mean_seconds(baseline)),
        }
    }
}
