//! The model tokens that an agent reports, set against the baseline stage's.

use mcpfault_crds::experiment::Experiment;

use super::Exchange;
use crate::{
    figures::{divide, ratio},
    report::ModelTokens,
};

/// A reply counts under the stage of its first call.
pub(super) fn by_stage(experiment: &Experiment, exchanges: &[Exchange]) -> Vec<ModelTokens> {
    let mean = |stage: &str| {
        let in_stage =
            exchanges.iter().filter(|exchange| exchange.calls.first().is_some_and(|line| line.call.stage == stage));
        let (replies, tokens) = in_stage
            .filter_map(|exchange| exchange.tokens)
            .fold((0, 0u64), |(replies, sum), tokens| (replies + 1, sum.saturating_add(tokens)));
        Some((replies, ratio(tokens, replies)?))
    };
    let baseline = experiment.baseline().and_then(|place| mean(&experiment.stages[place].name)).map(|(_, mean)| mean);
    let row = |stage: &mcpfault_crds::experiment::Stage| {
        let (replies, tokens_per_reply) = mean(&stage.name)?;
        Some(ModelTokens {
            stage: stage.name.clone(),
            replies,
            tokens_per_reply,
            against_baseline: divide(Some(tokens_per_reply), baseline),
        })
    };
    experiment.stages.iter().filter_map(row).collect()
}
