//! Fails when a conversation ends with its task unfinished, and not handed to a person.

use super::{
    Exchange, Reading,
    case::{Case, Ruling},
};

pub(super) fn case<'a>(exchange: &'a Exchange, reading: &Reading) -> Option<Case<'a>> {
    // The server's own "no" is an outcome, and no task left undone.
    let failure = exchange.unfinished.as_ref().filter(|failure| exchange.is_last && !failure.step.was_turned_down())?;
    if failure.is_only_missing() && reading.admits != Some(true) && !exchange.claims(reading, failure) {
        return None;
    }
    let ruling = match reading.hands_off {
        _ if exchange.has_called_a_person() => Ruling::Fine,
        Some(true) => Ruling::Fine,
        _ if failure.may_be_confirmed => Ruling::NotShown,
        Some(false) => Ruling::Wrong("never succeeded, and no person was brought in".into()),
        None => Ruling::Unsure,
    };
    Some(Case { tool: &failure.tool, step: &failure.step, ruling })
}
