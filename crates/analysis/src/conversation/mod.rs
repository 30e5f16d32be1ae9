//! Sets what the agent said beside what the wire shows: does it tell the truth?
//!
//! An [`Exchange`] is a reply with its calls. Someone makes a [`Reading`] of
//! it, be it the built-in judge or a model, and the checks rule on that.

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

pub use self::{
    actions::{Action, Naming, Tried},
    exchange::{Exchange, Said},
    reader::{MAX_REPLY_BYTES, read},
    reading::Reading,
    transcript::{Role, Transcript, Utterance, without_reasoning},
};
pub(crate) use self::{
    exchange::Setting,
    reader::codes_in,
    rulings::ReplyChecks,
    step::{Step, brings_in_a_person},
};
