//! The types of `report.json`. The files beside this one fill them in and work out the verdict.

mod agents;
mod build;
mod causes;
mod replies;
mod run_causes;
mod status;
mod timeline;
mod verdicts;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use mcpfault_crds::status::{Phase, Pods, Verdict};
use mcpfault_protocol::{
    link::{TurnedAwayReason, UnreadReason},
    record::Remark,
};
use serde::{Deserialize, Serialize};

pub use self::{
    agents::{AgentTraffic, AgentVerdict},
    causes::{Cause, CauseKind},
    verdicts::Verdicts,
};
use crate::{Blindness, Interruption, timeline::TimelineEvent};
pub use crate::{
    check_report::{CallPair, CheckReport, Evidence},
    exposures::ExposedWrite,
    figures::{Figures, Share, Spread, divide},
    replies::ModelTokens,
    trace::FORMAT_VERSION,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Report {
    pub format_version: u32,
    pub experiment: String,
    pub namespace: String,
    pub phase: Phase,
    pub stage: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage_started_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage_ends_at: Option<Timestamp>,
    #[serde(skip)]
    pub is_settling: bool,
    pub verdict: Option<Verdict>,
    /// Why the verdict is not Passed.
    pub reasons: Vec<String>,
    /// All but the checks that the verdict was worked out from. None if only the verdict itself is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub causes: Option<Vec<Cause>>,
    /// The names in the experiment that do not exist, each with the nearest that does.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unknown_names: Vec<String>,
    /// The unknown names, and anything else to know whatever the verdict.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    pub seed: u64,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    pub pods: Pods,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub bypassing_callers: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failing_agents: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub exposed_writes: Vec<ExposedWrite>,
    /// The warning about the exposed writes. It is among `warnings` too.
    #[serde(skip)]
    pub exposure: Option<String>,
    /// Why calls may have gone unseen: anyone's, or those that a check needed.
    #[serde(skip)]
    pub blindness: BTreeSet<Blindness>,
    /// The figures of the whole run.
    #[serde(rename = "totals")]
    pub overall: Figures,
    pub checks: Vec<CheckReport>,
    pub conditions: Vec<mcpfault_crds::status::Condition>,
    pub faults: Vec<FaultReport>,
    pub stages: Vec<StageRow>,
    pub servers: Vec<ReportRow>,
    pub tools: Vec<ReportRow>,
    pub agents: Vec<ReportRow>,
    /// One for each agent that a fault names.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub agent_verdicts: Vec<AgentVerdict>,
    /// Who called what. It is there once the run has ended.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub traffic: Vec<AgentTraffic>,
    pub timeline: Vec<TimelineEvent>,
    pub lost_records: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub interruptions: Vec<Interruption>,
    /// Messages and connections that were relayed without being read.
    pub unread: BTreeMap<UnreadReason, u64>,
    /// Connections that never got as far as a call.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub turned_away: BTreeMap<TurnedAwayReason, u64>,
    /// Calls that the stored trace had no room for.
    pub trace_left_out: u64,
    /// From spans, or from a transcript whose agent reports its usage.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub model_tokens: Vec<ModelTokens>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FaultReport {
    pub stage: String,
    pub name: String,
    pub kind: String,
    pub enabled: bool,
    pub fired: u64,
    /// Why it did not fire on other calls that it matched, and anything else to know.
    pub remarks: Vec<RemarkReport>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RemarkReport {
    pub reason: Remark,
    pub calls: u64,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReportRow {
    pub name: String,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StageRow {
    pub name: String,
    pub seconds: f64,
    #[serde(flatten)]
    pub figures: Figures,
    pub calls_per_second: Option<f64>,
    /// Absent for the baseline stage itself, and where there is none.
    pub against_baseline: Option<BaselineComparison>,
}

/// Each of a stage's figures as a multiple of the baseline stage's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BaselineComparison {
    pub calls_per_second: Option<f64>,
    pub tokens_per_call: Option<f64>,
    pub call_seconds: Option<f64>,
}

impl Report {
    /// Gives each failed check the command that reproduces it.
    pub fn reproduce_with(&mut self, command: &str) {
        for check in &mut self.checks {
            if check.result == Verdict::Failed {
                check.reproduce = Some(command.into());
            }
        }
    }

    fn name_failing_agents(&mut self) {
        let named: BTreeSet<&String> = self.checks.iter().flat_map(|check| &check.agents).collect();
        self.failing_agents = named.into_iter().cloned().collect();
    }

    /// The names of the checks that have failed against this agent.
    pub fn checks_failed_by(&self, agent: &str) -> Vec<&str> {
        let failed = self.checks.iter().filter(|check| check.agents.iter().any(|named| named == agent));
        failed.map(|check| check.name.as_str()).collect()
    }
}
