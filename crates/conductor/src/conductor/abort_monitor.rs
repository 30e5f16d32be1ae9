//! Watches over a run: asks for the `prometheus` checks' readings, and aborts when a check with `abort: true` says so.
//! Those are the safety checks, and no fault fires while one of them lacks its input: readings, or every pod's records.

use std::time::Duration;

use mcpfault_analysis::{AbortCause, QueryReadings};
use mcpfault_crds::experiment::Check;
use mcpfault_protocol::time::Time;

use super::Conductor;

const CHECK_EVERY: Duration = Duration::from_millis(100);
const QUERY_EVERY: Duration = Duration::from_secs(1);
/// Two reports of a missing pod that are this close together are one gap.
const SAME_GAP_WITHIN: Duration = Duration::from_secs(2);
/// How long a safety check may be without its input before the run is aborted.
const MISSING_INPUT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long faults go on meanwhile.
const FAULTS_WITHOUT_INPUT_TIMEOUT: Duration = Duration::from_secs(5);
const MISSING_INPUT_MESSAGE: &str = "could not be made for 30 s";

#[derive(Default)]
pub struct AbortMonitor {
    /// Whether records have been analysed since the checks were last looked at.
    pub has_unchecked_records: bool,
    next_check: Time,
    next_queries: Time,
    pod_gap: Option<PodGap>,
}

/// An unbroken time in which some selected pod had no working sidecar.
#[derive(Clone, Copy)]
struct PodGap {
    since: Time,
    last_reported: Time,
}

impl PodGap {
    fn is_open(self, now: Time) -> bool {
        now - self.last_reported < SAME_GAP_WITHIN
    }
}

impl AbortMonitor {
    /// A new stage may have a check that was not active before.
    pub fn query_at_once(&mut self) {
        self.next_queries = Time::default();
    }

    pub fn extend_pod_gap(&mut self, now: Time) {
        let since = match self.pod_gap {
            Some(gap) if gap.is_open(now) => gap.since,
            _ => now,
        };
        self.pod_gap = Some(PodGap { since, last_reported: now });
    }

    fn has_pod_been_missing_too_long(&self, now: Time) -> bool {
        self.pod_gap.is_some_and(|gap| gap.is_open(now) && gap.last_reported - gap.since >= MISSING_INPUT_TIMEOUT)
    }
}

impl Conductor {
    /// None unless a stage is running and a check has a query.
    pub(super) fn next_queries(&self) -> Option<Time> {
        let has_queries = self.experiment().checks.iter().any(|check| check.query().is_some());
        if !has_queries || self.stage_index().is_none() {
            return None;
        }
        Some(self.abort_monitor.next_queries)
    }

    /// Whether a safety check has yet to hear from Prometheus for the first time.
    pub fn awaits_first_reading(&self) -> bool {
        let is_unanswered = |index| self.analysis.readings(index).is_none_or(|readings| !readings.was_answered());
        self.safety_checks().any(|(index, check)| check.query().is_some() && is_unanswered(index))
    }

    /// Which safety check keeps faults from firing just now, and why.
    pub fn why_faults_are_held(&self, now: Time) -> Option<String> {
        let (index, check) = self.safety_checks().find(|(index, _)| self.input_fresh_until(*index) <= now)?;
        let why = if check.query().is_some() {
            self.analysis.readings(index).and_then(QueryReadings::shortcoming).unwrap_or("no answer has come".into())
        } else {
            "a selected pod has no working sidecar".into()
        };
        Some(format!("check {} has no good reading: {why}", check.name))
    }

    /// Until when faults may fire, if no safety check gets anything more to read.
    pub(super) fn faults_allowed_until(&self) -> Time {
        self.safety_checks().map(|(index, _)| self.input_fresh_until(index)).min().unwrap_or(Time::MAX)
    }

    /// The checks with `abort: true` that cover this stage, each with its index.
    fn safety_checks(&self) -> impl Iterator<Item = (usize, &Check)> {
        self.experiment()
            .checks
            .iter()
            .enumerate()
            .filter(|(index, check)| check.aborts() && self.is_check_active(*index))
    }

    fn input_fresh_until(&self, index: usize) -> Time {
        if self.experiment().checks[index].query().is_some() {
            let last_good = self.analysis.readings(index).and_then(|readings| readings.last_good);
            return last_good.map_or(Time::default(), |at| at + FAULTS_WITHOUT_INPUT_TIMEOUT);
        }
        self.abort_monitor.pod_gap.map_or(Time::MAX, |gap| gap.since + FAULTS_WITHOUT_INPUT_TIMEOUT)
    }

    /// The checks whose queries are to be put to Prometheus now, by name, with those queries.
    pub fn take_queries(&mut self, now: Time) -> Vec<(String, String)> {
        if self.next_queries().is_none_or(|due| now < due) {
            return Vec::new();
        }
        self.abort_monitor.next_queries = now + QUERY_EVERY;
        let checks = self.experiment().checks.iter().enumerate().filter(|(index, _)| self.is_check_active(*index));
        checks.filter_map(|(_, check)| Some((check.name.clone(), check.query()?.into()))).collect()
    }

    /// `answer` is the body of Prometheus's reply, or why there is none.
    pub fn record_reading(&mut self, check: &str, answer: Result<String, String>, now: Time) {
        let Some(index) = self.experiment().checks.iter().position(|known| known.name == check) else { return };
        if !self.is_check_active(index) {
            return;
        }
        let Some(stage) = self.stage_index() else { return };
        let stage = self.experiment().stages[stage].name.clone();
        let were_faults_allowed = self.faults_allowed_until() > now;
        let is_a_safety_check = self.experiment().checks[index].aborts();
        if let Some(readings) = self.analysis.readings_mut(index, now) {
            readings.add(answer, &stage, now);
            if is_a_safety_check && readings.last_good.is_none_or(|at| now - at >= FAULTS_WITHOUT_INPUT_TIMEOUT) {
                readings.held_back.insert(stage);
            }
        }
        self.abort_monitor.next_check = now;
        self.abort_if_due(now);
        if !were_faults_allowed && self.faults_allowed_until() > now {
            self.renew_all_leases(now);
        }
    }

    pub(super) fn abort_if_due(&mut self, now: Time) {
        if now < self.abort_monitor.next_check || self.stage_index().is_none() {
            return;
        }
        self.abort_monitor.next_check = now + CHECK_EVERY;
        self.abort_monitor.has_unchecked_records = false;
        self.abort_monitor.pod_gap.take_if(|gap| !gap.is_open(now));
        let experiment = self.analysis.experiment().clone();
        for (index, check) in experiment.checks.iter().enumerate() {
            // This comes first because it also updates the readings of a check that does not abort.
            let missing_input = self.missing_input(index, now);
            if !check.aborts() {
                continue;
            }
            let cause = |reason| AbortCause { reason, check: Some(check.name.clone()) };
            if self.analysis.check_has_failed(index) {
                return self.abort(cause("CheckFailed"), format!("check {} failed", check.name), now);
            }
            if let Some(why) = missing_input {
                let why = format!("check {} {why}", check.name);
                return self.abort(cause("CheckHadNoData"), why, now);
            }
        }
    }

    /// If a check has been without what it reads for too long, or always will be: words to follow its name.
    fn missing_input(&mut self, index: usize, now: Time) -> Option<String> {
        let is_active = self.is_check_active(index);
        let reads_spans = self.experiment().checks[index].settings.rule.reads_spans();
        if is_active && reads_spans && self.analysis.time_without_spans() >= MISSING_INPUT_TIMEOUT {
            return Some(format!("{MISSING_INPUT_MESSAGE}: no span of the agent's has come"));
        }
        let Some(readings) = self.analysis.readings_mut(index, now) else {
            if is_active && self.abort_monitor.has_pod_been_missing_too_long(now) {
                return Some(format!("{MISSING_INPUT_MESSAGE}: a selected pod has no working sidecar"));
            }
            return None;
        };
        if !is_active {
            readings.suspend(now);
        }
        if readings.is_refused {
            return Some(format!("has a bad query: {}", readings.give_up()));
        }
        if now - readings.last_answered < MISSING_INPUT_TIMEOUT {
            return None;
        }
        Some(format!("{MISSING_INPUT_MESSAGE}: {}", readings.give_up()))
    }

    fn is_check_active(&self, check: usize) -> bool {
        self.stage_index().is_some_and(|stage| self.analysis.check_covers(check, &self.experiment().stages[stage]))
    }
}
