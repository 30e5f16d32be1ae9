//! The model tokens that an agent reports with its replies.

use mcpfault_crds::experiment::Experiment;

use super::turns::Turn;
use crate::model_tokens::ModelTokens;

/// A reply counts under the stage of its first call.
pub(super) fn by_stage(experiment: &Experiment, turns: &[Turn]) -> Vec<ModelTokens> {
    ModelTokens::by_stage(experiment, |stage| {
        let is_in_stage =
            |turn: &&Turn| turn.steps[turn.own.clone()].first().is_some_and(|step| step.call.stage == stage);
        let each = turns.iter().filter(is_in_stage).filter_map(|turn| turn.tokens);
        each.fold((0, 0), |(replies, sum), tokens| (replies + 1, sum.saturating_add(tokens)))
    })
}
