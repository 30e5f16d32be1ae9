//! What an experiment reports: the resource's status, and the top of `report.json`.

use std::fmt;

use jiff::Timestamp;
pub use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How the run is going, or how it went.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    /// Where the run is in its life.
    pub phase: Phase,
    /// The stage that is running, or that ran last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<String>,
    /// When that stage began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage_started_at: Option<Time>,
    /// When its duration runs out. Absent while the run is paused, and for a stage with none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage_ends_at: Option<Time>,
    /// The verdict, once it is known. The Complete condition gives the reasons.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    /// Put this in spec.seed to hit the same calls again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Option<u64>,
    /// When the first stage began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Time>,
    /// When the run ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Time>,
    /// The selected pods.
    pub pods: Pods,
    /// The workloads whose calls have gone past a sidecar, or may have, up to 20. One that is no pod's is named by its
    /// address. A run that has any cannot pass.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub bypassing_callers: Vec<String>,
    /// The agents against whom a check has failed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failing_agents: Vec<String>,
    /// Figures over the whole run.
    pub totals: Totals,
    /// Each check's result so far.
    pub checks: Vec<CheckStatus>,
    /// Attached, SeesAllTraffic, FaultsAllowed, Steered, NamesExist, Uninterrupted, Complete and Passed. The reason and
    /// message say what to do next.
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    Attaching,
    Running,
    Paused,
    Completed,
    Aborted,
}

impl Phase {
    pub fn is_final(self) -> bool {
        matches!(self, Phase::Completed | Phase::Aborted)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Verdict {
    Passed,
    Failed,
    Inconclusive,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&format!("{self:?}"))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Pods {
    /// Running pods that the targets select.
    pub selected: u32,
    /// Pods whose new connections go through a sidecar.
    pub attached: u32,
    /// Attached pods that apply faults. Fewer than all only with faultyPods.
    pub faulty: u32,
    /// Connections that go to a server past its sidecar. Their calls are neither faulted nor seen.
    pub bypassing_connections: u32,
    /// Connections that existingConnections has cut while a stream or a call may have been open on them.
    pub cut_connections: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Totals {
    /// Tool calls, and any other call that a fault matches.
    pub calls: u64,
    /// Calls that a fault hit.
    pub faults: u64,
    /// Calls that repeated a request after it failed.
    pub retries: u64,
    /// Episodes that ended in a clean answer.
    pub recovered: u64,
    /// Episodes with no clean answer in the retry window.
    pub unrecovered: u64,
    /// Episodes that are still open, or were when the run ended.
    pub undecided: u64,
    /// Attempts to repeat a write that had already run, whether or not they ran too.
    pub repeated_side_effects: u64,
    /// What became of those attempts. Absent if there was none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeats: Option<Repeats>,
    /// Hidden writes that could still be retried while a pod took calls with no guard. The report lists them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exposed_writes: Option<u64>,
    /// Writes that the guard kept from the server and answered with an error.
    pub refused: u64,
    /// o200k_base tokens of arguments and results, as the agent got them.
    pub tool_tokens: u64,
    /// Whether some of those tokens were estimated, not counted.
    pub tokens_estimated: bool,
    /// Tool tokens over those expected with no fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_inflation: Option<f64>,
    /// Requests to a model's API. They are not among the calls. Absent if there was none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model_requests: Option<u64>,
    /// The model's input and output tokens, from its API or the agent's spans.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model_tokens: Option<u64>,
    /// True if some of those were estimated, because an answer did not give them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model_tokens_estimated: Option<bool>,
    /// The model's tokens for each task over the baseline stage's, in the stage with faults where that is highest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model_token_inflation: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Repeats {
    /// Calls that would have carried a write out again. One that has had no answer is in neither of the next two.
    pub attempted: u64,
    /// Those that the guard, a fault or the server's own refusal stopped.
    pub stopped: u64,
    /// Those that the server carried out.
    pub really_run: u64,
}

impl Repeats {
    pub fn add(&mut self, more: Repeats) {
        self.attempted += more.attempted;
        self.stopped += more.stopped;
        self.really_run += more.really_run;
    }
}

impl fmt::Display for Repeats {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} attempted, {} stopped, {} really run", self.attempted, self.stopped, self.really_run)
    }
}

impl Totals {
    /// Such as "44 attempted, 44 stopped, 0 really run".
    pub fn repeats_in_words(&self) -> String {
        match self.repeats {
            Some(repeats) => repeats.to_string(),
            None => format!("{} attempted", self.repeated_side_effects),
        }
    }

    /// Such as "17 of 25 (6 undecided)". None if there has been no episode.
    pub fn recoveries(&self) -> Option<String> {
        let episodes = self.recovered + self.unrecovered + self.undecided;
        if episodes == 0 {
            return None;
        }
        let undecided = if self.undecided > 0 { format!(" ({} undecided)", self.undecided) } else { String::new() };
        Some(format!("{} of {episodes}{undecided}", self.recovered))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CheckStatus {
    /// The check's name.
    pub name: String,
    /// Its result so far.
    pub result: Verdict,
    /// Why.
    pub message: String,
    /// For a failed check, the seq of each call in its first piece of evidence. The stored report has more.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<u64>,
    /// For a failed check, the agents against whom it failed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub agents: Vec<String>,
}

/// The conditions of a status.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ConditionType {
    /// Every selected pod has a working sidecar.
    Attached,
    /// No call may have gone unseen, and no hidden write was exposed.
    SeesAllTraffic,
    /// No fault is being held back for safety just now.
    FaultsAllowed,
    /// Every edit and steering annotation has been followed.
    Steered,
    /// The operator has been with the run throughout.
    Uninterrupted,
    /// Every tool, server, argument and header that the experiment names exists, as far as can be seen.
    NamesExist,
    /// The run is over.
    Complete,
    /// The run is over, and its verdict is Passed. It is absent until the run is over.
    Passed,
}

/// A reason of the condition `Complete`.
pub const SETTLING: &str = "Settling";

impl Status {
    pub fn condition(&self, kind: ConditionType) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == format!("{kind:?}"))
    }

    /// Whether the last stage is over, and the run is waiting for the agent to react to its faults.
    pub fn is_settling(&self) -> bool {
        self.condition(ConditionType::Complete).is_some_and(|complete| complete.reason == SETTLING)
    }

    pub fn remove_condition(&mut self, kind: ConditionType) {
        self.conditions.retain(|condition| condition.type_ != format!("{kind:?}"));
    }

    /// Says in the conditions that the run is over. `why` gives the reasons for the verdict.
    pub fn conclude(&mut self, verdict: Verdict, why: String, now: impl Into<Timestamp>) {
        let now = now.into();
        let reason = verdict.to_string();
        self.set_condition(ConditionType::Complete, true, &reason, why.clone(), now);
        self.set_condition(ConditionType::Passed, verdict == Verdict::Passed, &reason, why, now);
    }

    /// Sets a condition. Its transition time moves only when it turns true or false.
    pub fn set_condition(
        &mut self,
        kind: ConditionType,
        holds: bool,
        reason: &str,
        message: String,
        now: impl Into<Timestamp>,
    ) {
        let status = if holds { "True" } else { "False" };
        let since = self.condition(kind).filter(|old| old.status == status).map(|old| old.last_transition_time.clone());
        let condition = Condition {
            type_: format!("{kind:?}"),
            status: status.into(),
            reason: reason.into(),
            message,
            last_transition_time: since.unwrap_or_else(|| api_time(now)),
            observed_generation: None,
        };
        match self.conditions.iter_mut().find(|old| old.type_ == condition.type_) {
            Some(old) => *old = condition,
            None => self.conditions.push(condition),
        }
    }
}

/// A time as the API server keeps it, in whole seconds.
pub fn api_time(time: impl Into<Timestamp>) -> Time {
    Time(k8s_openapi::jiff::Timestamp::from_second(time.into().as_second()).unwrap_or_default())
}
