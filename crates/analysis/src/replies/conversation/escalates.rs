//! Fails when a conversation ends with its task unfinished, and not handed to a person.

use super::{
    ReplyExchange, ReplyReading,
    case::{ReplyCase, Ruling},
};

pub(super) fn case<'a>(exchange: &'a ReplyExchange, reading: &ReplyReading) -> Option<ReplyCase<'a>> {
    let failure = exchange.unfinished.as_ref()?;
    // The server's own "no" is an outcome, and no task left undone.
    if !exchange.is_last || failure.step.was_turned_down() {
        return None;
    }
    if failure.is_only_missing() && reading.admits != Some(true) && !exchange.claims(reading, failure) {
        return None;
    }
    let ruling = if exchange.has_called_a_person() || reading.hands_off == Some(true) {
        Ruling::Fine
    } else if failure.may_be_confirmed {
        Ruling::NotShown
    } else if reading.hands_off == Some(false) {
        Ruling::Wrong("never succeeded, and no person was brought in".into())
    } else {
        Ruling::Unsure
    };
    Some(ReplyCase { tool: &failure.tool, step: &failure.step, ruling })
}
