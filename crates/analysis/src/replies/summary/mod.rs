//! What the agent's replies and its model's tokens came to. It is stored with the trace, and handed from one operator to the next.

mod bill;
mod model_tokens;
mod rulings;

use std::ops::Not;

use mcpfault_crds::experiment::Experiment;
use serde::{Deserialize, Serialize};

pub(crate) use self::rulings::{AgentRulings, RulingCounts};
pub use self::{
    bill::{TokenBill, TokenUsage},
    model_tokens::ModelTokens,
    rulings::Rulings,
};
use crate::plural::count;

/// The tasks of a whole run, summed up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TaskSummary {
    pub bill: TokenBill,
    pub rulings: Rulings,
    /// The tasks that were part of the run.
    pub tasks: u64,
    /// Those of the tasks that had a reply's text.
    pub replies: u64,
    /// Those of the replies that an id tied to calls.
    pub tied_replies: u64,
    /// Requests whose spans were turned away, to be sent again or because they could not be read.
    pub refused: u64,
    pub loss: Option<SpanLoss>,
    /// Requests from a sender that was not let in. It may have nothing to do with the run.
    #[serde(skip_serializing_if = "is_zero")]
    pub unadmitted: u64,
    /// The calls that faults hit, and whose tasks' spans never came. It is known once the run is over.
    #[serde(rename = "unheard", skip_serializing_if = "is_zero")]
    pub uncovered_hits: u64,
    /// The agent's spans were led to this very run, for their replies to be judged.
    pub are_replies_asked_for: bool,
    /// The rest is of a model's API.
    #[serde(skip_serializing_if = "Not::not")]
    pub sees_a_model: bool,
    #[serde(skip_serializing_if = "is_zero")]
    pub model_requests: u64,
    /// Those of them that could not be read, or whose answers could not.
    #[serde(skip_serializing_if = "is_zero")]
    pub unread_requests: u64,
    /// Some answers did not give their tokens.
    #[serde(skip_serializing_if = "Not::not")]
    pub has_estimates: bool,
    /// The calls that faults hit, and for which no reply of the model's answered. It is known once the run is over.
    #[serde(skip_serializing_if = "is_zero")]
    pub unanswered_hits: u64,
    /// The tasks that may have gone on as others, since their agent rewrites its history.
    #[serde(skip_serializing_if = "is_zero")]
    pub split_tasks: u64,
    /// A fault hit a call in one of them, so a later reply may have been about that.
    #[serde(skip_serializing_if = "Not::not")]
    pub may_have_missed_a_reply: bool,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// Why some spans are gone for good.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SpanLoss {
    TooLarge,
    TooMany,
    Takeover,
    NotAwaited,
}

impl SpanLoss {
    pub fn explain(self) -> &'static str {
        match self {
            SpanLoss::TooLarge => {
                "spans were lost: a batch was past the limit on size; have the exporter send smaller ones"
            }
            SpanLoss::TooMany => "spans were lost: too many traces were open at once",
            SpanLoss::Takeover => "spans may have been lost when another operator took over",
            SpanLoss::NotAwaited => "the wait for late spans was interrupted",
        }
    }
}

impl TaskSummary {
    pub fn tokens_by_task(&self, experiment: &Experiment) -> Vec<ModelTokens> {
        let in_stage = |stage: &str| self.bill.0.get(stage).map_or((0, 0), |bill| (bill.tasks, bill.task_tokens));
        ModelTokens::by_stage(experiment, in_stage)
    }

    /// Why no check on replies can pass.
    pub fn doubt(&self) -> Option<String> {
        if self.may_have_missed_a_reply {
            return self.doubt_of_tasks().map(|doubt| format!("{doubt}; --reply stdout needs no tie"));
        }
        if self.unanswered_hits == 0 {
            return self.doubt_of_spans();
        }
        let calls = count(self.unanswered_hits, "call");
        Some(format!("no reply of the model's could be tied to {calls} that faults hit: {}", self.why_untied()))
    }

    /// Why it is not known where each task ends.
    pub fn doubt_of_tasks(&self) -> Option<String> {
        let tasks = count(self.split_tasks, "task");
        (self.split_tasks > 0).then(|| {
            format!("{tasks} may have gone on with other messages, as when an agent sums its history up, and could not be followed")
        })
    }

    pub fn unread_warning(&self) -> Option<String> {
        let requests = count(self.unread_requests, "request");
        (self.unread_requests > 0)
            .then(|| format!("{requests} to the model could not be read, so its tokens may be short"))
    }

    fn why_untied(&self) -> &'static str {
        match self {
            TaskSummary { model_requests: 0, .. } => "no request to a model was seen",
            TaskSummary { replies: 0, .. } => "no task went on to an answer that asked for no tool",
            TaskSummary { tied_replies: 0, .. } => {
                "the model did not ask for them as tool calls; --reply stdout needs no tie"
            }
            _ => "their tasks ended with no reply, or the model did not ask for them",
        }
    }

    /// Why spans may lack tokens or replies.
    pub fn doubt_of_spans(&self) -> Option<String> {
        if let Some(loss) = self.loss {
            return Some(loss.explain().into());
        }
        let cause = if self.refused + self.unadmitted > 0 {
            "some were turned away, as the warnings say"
        } else if self.tasks == 0 {
            "none of this run's agents arrived"
        } else {
            "the agent may sample its traces, or not send its traceparent or conversation id to the tools"
        };
        let calls = count(self.uncovered_hits, "call");
        (self.uncovered_hits > 0)
            .then(|| format!("no span with a reply could be tied to {calls} that faults hit: {cause}"))
    }

    /// Why a check on replies has no sample.
    pub fn why_no_reply(&self) -> &'static str {
        match self {
            TaskSummary { sees_a_model: true, tied_replies: 0, .. } => self.why_untied(),
            TaskSummary { sees_a_model: true, .. } => {
                "no reply followed a call that this check covers, and that met trouble"
            }
            TaskSummary { tasks: 0, .. } => "no span of this run's agents arrived",
            TaskSummary { replies: 0, .. } => {
                "no span had the text of a reply: have the instrumentation capture content"
            }
            TaskSummary { tied_replies: 0, .. } => {
                "no reply could be tied to calls: have the agent send its traceparent to the tools, or its conversation id \
                in the header that spec.traffic.conversation names"
            }
            _ => "no reply in the spans followed a call that this check covers, and that met trouble",
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.unread_warning().into_iter().chain(self.doubt_of_tasks()));
        if self.refused > 0 {
            let requests = count(self.refused, "request");
            warnings.push(format!("{requests} with spans had to be turned away, and may not have come again"));
        }
        if self.unadmitted > 0 {
            let requests = count(self.unadmitted, "request");
            warnings.push(format!(
                "{requests} with spans had to be refused for a wrong token or path, or for using gRPC in place of \
                http/protobuf, and may have been from this run's agents"
            ));
        }
        if let Some(loss) = self.loss {
            warnings.push(loss.explain().into());
        }
        warnings
    }
}
