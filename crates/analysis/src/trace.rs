//! `trace.jsonl`: one call a line, with all that the analysis read of it, so that it can be judged again.

use std::collections::BTreeMap;

use jiff::Timestamp;
use mcpfault_crds::{
    experiment::{Experiment, Stage},
    matching::{Globs, Method},
    status::Totals,
};
use mcpfault_protocol::{
    digest::Digest,
    link::{TurnedAwayReason, UnreadReason},
    record::{Answer, Call},
    time::Time,
};
use serde::{Deserialize, Serialize};

use crate::{
    Bypasses, Interruption, RunEnding, blind_spots::BlindSpot, exposures::ExposedWrites, names::ToolLists,
    query_readings::QueryReadings, replies::TaskSummary, timeline::TimelineNotes,
};

/// Raised only with a migration that keeps older traces and reports readable.
pub const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TraceLine {
    /// Counts from 1, in the order in which calls began.
    pub seq: u64,
    pub time: Timestamp,
    pub server: String,
    pub pod: String,
    pub retry_of: Option<u64>,
    /// The `seq` of the first request of the task that it belongs to. Only where the model's API is seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<u64>,
    pub duration_ms: f64,
    #[serde(flatten)]
    pub call: Call,
    #[serde(flatten)]
    pub answer: Answer,
    /// On the last line only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<Box<RunFacts>>,
}

/// What the analysis knew of the run besides its calls. Times are microseconds since 1970.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunFacts {
    pub format_version: u32,
    pub seed: u64,
    pub stage_starts: Vec<Time>,
    pub ending: Option<(Time, RunEnding)>,
    pub blind_spots: Vec<BlindSpot>,
    pub lost_records: u64,
    pub unread: BTreeMap<UnreadReason, u64>,
    /// How many lines the trace should have. One that has fewer was cut.
    pub calls: u64,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub readings: BTreeMap<String, QueryReadings>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub interruptions: Vec<Interruption>,
    /// The stages with every fault that was ever on, if the run was edited or toggled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edited_stages: Option<Vec<Stage>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stages_over: Option<Time>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub turned_away: BTreeMap<TurnedAwayReason, u64>,
    #[serde(default)]
    pub unguarded: u64,
    /// The servers, and the names in their lists of tools.
    #[serde(default)]
    pub lists: ToolLists,
    #[serde(default, skip_serializing_if = "Bypasses::is_empty")]
    pub bypasses: Bypasses,
    #[serde(default)]
    pub notes: TimelineNotes,
    #[serde(rename = "spans", default, skip_serializing_if = "Option::is_none")]
    pub task_summary: Option<TaskSummary>,
    #[serde(default, skip_serializing_if = "ExposedWrites::is_empty")]
    pub exposed: ExposedWrites,
    /// What an earlier operator had counted, of calls that have no line.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub carried: Option<Totals>,
}

impl TraceLine {
    pub fn began(&self) -> Time {
        self.time.into()
    }

    pub fn ended(&self) -> Time {
        self.began().shifted((self.duration_ms * 1000.0).round() as i64)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct BadLine {
    pub line: usize,
    pub problem: String,
}

/// Reads JSON Lines, passing over blank ones.
pub fn json_lines<T: serde::de::DeserializeOwned>(
    text: &str,
    check: impl Fn(&T) -> Option<String>,
) -> Result<Vec<T>, BadLine> {
    let mut values = Vec::new();
    for (index, line) in text.lines().enumerate() {
        if line.trim().is_empty() {
            continue;
        }
        let bad_line = |problem: String| BadLine { line: index + 1, problem };
        let value = serde_json::from_str(line)
            .map_err(|error| bad_line(error.to_string().replace(" at line 1 column", " at column")))?;
        if let Some(problem) = check(&value) {
            return Err(bad_line(problem));
        }
        values.push(value);
    }
    Ok(values)
}

/// The lines of a trace, in the order of `seq`.
pub fn parse(text: &str) -> Result<Vec<TraceLine>, BadLine> {
    let mut lines = json_lines(text, |line: &TraceLine| {
        if line.run.as_ref().is_some_and(|run| run.format_version > FORMAT_VERSION) {
            Some("it was written by a newer mcpfault".into())
        } else if line.call.request == Digest(0) || line.call.caller == Digest(0) {
            Some("`request` or `caller` is missing; give the trace as mcpfault wrote it".into())
        } else {
            None
        }
    })?;
    lines.sort_by_key(|line| line.seq);
    match lines.windows(2).position(|pair| pair[0].seq == pair[1].seq) {
        Some(i) => {
            Err(BadLine { line: i + 2, problem: format!("seq {} appears twice; are these two runs?", lines[i].seq) })
        }
        None => Ok(lines),
    }
}

pub fn facts(lines: &[TraceLine]) -> Option<&RunFacts> {
    lines.iter().rev().find_map(|line| line.run.as_deref())
}

/// What shows that a trace is not from a run of this experiment. Its checks and its facts about tools may differ.
pub fn misfit(lines: &[TraceLine], experiment: &Experiment) -> Option<String> {
    let was_edited = facts(lines).is_some_and(|facts| facts.edited_stages.is_some());
    for TraceLine { call, answer, .. } in lines {
        let Some(stage) = experiment.stages.iter().find(|stage| stage.name == call.stage) else {
            return Some(format!("it has no stage {:?}", call.stage));
        };
        // An edited run may have had faults that the experiment no longer has.
        if was_edited {
            continue;
        }
        for name in &answer.faults {
            let Some(fault) = stage.faults.iter().find(|fault| fault.name == *name) else {
                return Some(format!("its stage {} has no fault {name:?}", stage.name));
            };
            let could_hit =
                call.method != Method::CallTool || Globs::new(fault.matching.tools.as_deref()).matches(&call.tool);
            if !could_hit {
                return Some(format!("its fault {name} is not for {:?}, which it hit", call.tool));
            }
        }
    }
    None
}
