//! What is known of a run as a whole: its stages, its end, its tallies and its gaps.

use std::{collections::BTreeMap, sync::Arc};

use mcpfault_crds::experiment::Experiment;
use mcpfault_protocol::time::Time;
use serde::{Deserialize, Serialize};

use crate::{
    blind_spots::BlindSpots,
    bypasses::Bypasses,
    names::UnknownName,
    query_readings::QueryReadings,
    reactions::Reactions,
    tally::{SETTLING, Tallies},
    timeline::TimelineNotes,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RunEnding {
    /// The last stage ran out.
    Completed,
    /// The command of a local run exited. If it failed, this says how.
    CommandExited(Option<String>),
    /// Why it was cut short.
    Aborted(String),
}

/// Why a run was aborted, in a form that can be a metric's labels.
#[derive(Clone, Debug, PartialEq)]
pub struct AbortCause {
    /// As a condition's, such as `Halted`.
    pub reason: &'static str,
    /// The check that did it, if one did.
    pub check: Option<String>,
}

impl From<&'static str> for AbortCause {
    fn from(reason: &'static str) -> AbortCause {
        AbortCause { reason, check: None }
    }
}

/// A time when the operator was not with the run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interruption {
    pub time: jiff::Timestamp,
    pub message: String,
    /// Whether every call of that time was counted all the same.
    pub whole: bool,
}

/// What checks may read of the run, besides its findings.
pub(crate) struct RunState {
    pub experiment: Arc<Experiment>,
    pub tallies: Tallies,
    pub blind_spots: BlindSpots,
    pub bypasses: Bypasses,
    pub notes: TimelineNotes,
    /// When each stage that has been reached began.
    pub stage_starts: Vec<Time>,
    /// When the last stage ran out. Recording may go on after it, for `settle`.
    pub stages_over: Option<Time>,
    pub ending: Option<(Time, RunEnding)>,
    pub abort_cause: Option<AbortCause>,
    pub now: Time,
    pub is_paused: bool,
    /// When the stage that is running is due to end, if it is.
    pub stage_runs_out: Option<Time>,
    /// By check.
    pub readings: BTreeMap<String, QueryReadings>,
    pub interruptions: Vec<Interruption>,
    /// Whether its faults were edited or toggled while it ran.
    pub edited: bool,
    pub reactions: Reactions,
    pub unknown_names: Vec<UnknownName>,
    /// The servers that are a model's API, each with what to say if no request comes to it.
    pub model_apis: BTreeMap<String, String>,
}

impl RunState {
    pub fn new(experiment: Arc<Experiment>) -> RunState {
        RunState {
            tallies: Tallies::new(experiment.clone()),
            experiment,
            blind_spots: BlindSpots::default(),
            bypasses: Bypasses::default(),
            notes: TimelineNotes::default(),
            stage_starts: Vec::new(),
            stages_over: None,
            ending: None,
            abort_cause: None,
            now: Time::default(),
            is_paused: false,
            stage_runs_out: None,
            readings: BTreeMap::new(),
            interruptions: Vec::new(),
            edited: false,
            reactions: Reactions::default(),
            unknown_names: Vec::new(),
            model_apis: BTreeMap::new(),
        }
    }

    /// When the last stage that was reached ended, if it has.
    pub fn stages_end(&self) -> Option<Time> {
        self.stages_over.or(self.ending.as_ref().map(|(at, _)| *at))
    }

    /// Whether calls were being recorded all the time between these.
    pub fn has_recorded(&self, from: Time, until: Time) -> bool {
        let had_started = self.stage_starts.first().is_some_and(|started| *started <= from);
        had_started && self.ending.as_ref().is_none_or(|(ended, _)| until <= *ended)
    }

    pub fn is_settling_at(&self, time: Time) -> bool {
        self.stages_over.is_some_and(|over| time >= over)
    }

    fn stage_at(&self, time: Time) -> Option<usize> {
        let is_over = self.ending.as_ref().is_some_and(|(ended, _)| time >= *ended);
        if is_over {
            return None;
        }
        self.stage_starts.iter().rposition(|began| *began <= time)
    }

    pub fn stage_name_at(&self, time: Time) -> Option<&str> {
        let stage = self.experiment.stages.get(self.stage_at(time)?)?;
        Some(if self.is_settling_at(time) { SETTLING } else { &stage.name })
    }

    /// The first stage with faults that a task was under way in, or else the one that it began in. None unless it began in one.
    pub fn stage_of_task(&self, first_call: Time, last_call: Time) -> Option<&str> {
        if self.is_settling_at(first_call) {
            return None;
        }
        let first = self.stage_at(first_call)?;
        let last = self.stage_starts.iter().rposition(|began| *began <= last_call)?;
        let stages = self.experiment.stages.get(first..=last)?;
        let with_faults = stages.iter().find(|stage| stage.faults.iter().any(|fault| fault.enabled));
        Some(&with_faults.or(stages.first())?.name)
    }

    /// How long a stage has lasted, as far as its records have been analysed.
    pub fn stage_length(&self, stage: usize) -> std::time::Duration {
        let Some(&began) = self.stage_starts.get(stage) else { return std::time::Duration::ZERO };
        let ended = self.stage_starts.get(stage + 1).copied().or(self.stages_end());
        let until = ended.map_or(self.now, |ended| self.now.min(ended));
        until - began
    }
}
