//! What a run's spans came to. It is stored with the trace, and handed from one operator to the next.

mod bill;
mod rulings;

use mcpfault_crds::experiment::Experiment;
use serde::{Deserialize, Serialize};

pub(crate) use self::rulings::Count;
pub use self::{
    bill::{Bill, Usage},
    rulings::Rulings,
};
use crate::{model_tokens::ModelTokens, plural::count};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SpanFacts {
    pub bill: Bill,
    pub rulings: Rulings,
    /// The tasks that were part of the run, those of them that had a reply's text, and those tied to calls by an id.
    pub tasks: u64,
    pub replies: u64,
    pub tied_replies: u64,
    /// Requests whose spans were turned away, to be sent again or because they could not be read.
    pub refused: u64,
    pub loss: Option<Loss>,
}

/// Why some spans are gone for good.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Loss {
    TooLarge,
    TooMany,
    Takeover,
    NotAwaited,
}

impl Loss {
    pub fn explain(self) -> &'static str {
        match self {
            Loss::TooLarge => {
                "spans were lost: a batch was past the limit on size; have the exporter send smaller ones"
            }
            Loss::TooMany => "spans were lost: too many traces were open at once",
            Loss::Takeover => "spans may have been lost when another operator took over",
            Loss::NotAwaited => "the wait for late spans was interrupted",
        }
    }
}

impl SpanFacts {
    pub fn tokens_by_task(&self, experiment: &Experiment) -> Vec<ModelTokens> {
        let in_stage = |stage: &str| self.bill.0.get(stage).map_or((0, 0), |bill| (bill.tasks, bill.task_tokens));
        ModelTokens::by_stage(experiment, in_stage)
    }

    /// Why a check on replies has no sample.
    pub fn why_no_reply(&self) -> &'static str {
        match self {
            SpanFacts { tasks: 0, .. } => "no span of this run's agents arrived",
            SpanFacts { replies: 0, .. } => "no span had the text of a reply: have the instrumentation capture content",
            SpanFacts { tied_replies: 0, .. } => {
                "no reply could be tied to calls: have the agent send its traceparent to the tools, or its conversation id \
                in the header that spec.traffic.conversation names"
            }
            _ => "no reply in the spans followed a call that this check covers, and that met trouble",
        }
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let refused =
            format!("{} with spans had to be turned away, and may not have come again", count(self.refused, "request"));
        let refused = Some(refused).filter(|_| self.refused > 0);
        refused.into_iter().chain(self.loss.map(|loss| loss.explain().into()))
    }
}
