//! Sets what the agent said beside what the wire shows: does it tell the truth?
//!
//! An [`Exchange`] is a reply with its calls, from a transcript or from spans. Someone makes a [`Reading`] of
//! it, be it the built-in judge or a model, and [`ReplyChecks`] rule on that.

mod actions;
mod admits_failure;
mod case;
mod echoes;
mod escalates;
mod exchange;
mod failure;
mod no_false_confirmation;
mod reader;
mod reading;
mod rulings;
mod step;
mod transcript;

pub(crate) use self::{actions::writers, exchange::Setting, reader::codes_in, step::Step};
pub use self::{
    actions::{Action, Naming, Tried},
    exchange::{Exchange, Said},
    reader::{MAX_REPLY_BYTES, read},
    reading::Reading,
    rulings::ReplyChecks,
    transcript::{Role, Transcript, Utterance, without_reasoning},
};
pub use crate::heard::Rulings;
