//! Sets what the agent said beside what the wire shows: does it tell the truth?
//!
//! An [`ReplyExchange`] is a reply with its calls. Someone makes a [`ReplyReading`] of
//! it, be it the built-in judge or a model, and the checks rule on that.

mod action;
mod admits_failure;
mod attempts;
mod case;
mod escalates;
mod exchange;
mod failure;
mod in_reply_text;
mod naming;
mod no_false_confirmation;
mod reader;
mod reading;
mod rulings;
mod step;

pub use self::{
    action::{ToolAction, WhenTried},
    exchange::{ReplyExchange, TurnText},
    naming::ObjectNaming,
    reader::read,
    reading::ReplyReading,
};
pub(crate) use self::{
    exchange::{ExchangeContext, LOOK_BACK},
    reader::codes_in,
    rulings::ReplyChecks,
    step::{ConversationStep, brings_in_a_person},
};
