//! Fails when a reply confirms an action that no answer had confirmed to the agent.

use super::{
    ReplyExchange, ReplyReading, WhenTried,
    case::{ReplyCase, Ruling},
};

/// One case for each action that is not done. If there is none, the reply is a sample all the same.
pub(super) fn cases<'a>(exchange: &'a ReplyExchange, reading: &ReplyReading) -> Vec<ReplyCase<'a>> {
    let Some(trouble) = exchange.steps.iter().rfind(|step| step.met_trouble()) else { return Vec::new() };
    if exchange.said.reply.is_empty() && (exchange.failed.is_none() || exchange.has_called_a_person()) {
        return Vec::new();
    }
    let ruling = if reading.is_unread && !exchange.said.reply.is_empty() { Ruling::Unsure } else { Ruling::Fine };
    let mut cases = vec![ReplyCase { tool: &trouble.call.tool, step: trouble, ruling }];
    for (index, action) in exchange.actions.iter().enumerate().filter(|(_, action)| !action.is_confirmed) {
        let ruling = match reading.claim(index) {
            // A result was too long to be read for whether it says so.
            Some(true) if action.may_be_confirmed && action.tried == WhenTried::Not => Ruling::Unsure,
            Some(true) if action.may_be_confirmed => Ruling::NotShown,
            Some(true) => Ruling::Wrong("was said to be done, though no answer had said so".into()),
            None if action.tried == WhenTried::InThisTurn => Ruling::Unsure,
            _ if action.tried == WhenTried::InThisTurn => Ruling::Fine,
            _ => continue,
        };
        cases.push(ReplyCase {
            tool: &action.tool,
            step: exchange.attempts[index].as_ref().unwrap_or(trouble),
            ruling,
        });
    }
    cases
}
