//! The model's tokens for each task, by stage.

use mcpfault_crds::experiment::{Experiment, Stage};
use serde::{Deserialize, Serialize};

use crate::figures::{divide, ratio};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ModelTokens {
    pub stage: String,
    /// Its tasks: each is what the agent does from a user's words to its reply.
    pub replies: u64,
    pub tokens_per_reply: f64,
    /// As a multiple of the baseline stage's.
    pub against_baseline: Option<f64>,
}

impl ModelTokens {
    /// `in_stage` gives a stage's tasks and their tokens. A stage with no task has no row.
    pub(crate) fn by_stage(experiment: &Experiment, in_stage: impl Fn(&str) -> (u64, u64)) -> Vec<ModelTokens> {
        let mean = |stage: &Stage| {
            let (tasks, tokens) = in_stage(&stage.name);
            Some((tasks, ratio(tokens, tasks)?))
        };
        let baseline = experiment.baseline().and_then(|index| mean(&experiment.stages[index])).map(|(_, mean)| mean);
        let row = |stage: &Stage| {
            let (replies, tokens_per_reply) = mean(stage)?;
            let against_baseline = divide(Some(tokens_per_reply), baseline);
            Some(ModelTokens { stage: stage.name.clone(), replies, tokens_per_reply, against_baseline })
        };
        experiment.stages.iter().filter_map(row).collect()
    }
}
