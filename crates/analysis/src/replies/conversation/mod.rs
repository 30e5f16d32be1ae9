//! Sets what the agent said beside what the wire shows: does it tell the truth?
//!
//! An [`Exchange`] is a reply with its calls. Someone makes a [`Reading`] of
//! it, be it the built-in judge or a model, and the checks rule on that.

mod action;
mod admits_failure;
mod attempts;
mod case;
mod echoes;
mod escalates;
mod exchange;
mod failure;
mod naming;
mod no_false_confirmation;
mod reader;
mod reading;
mod rulings;
mod step;

pub use self::{
    action::{Action, Tried},
    exchange::{Exchange, Said},
    naming::Naming,
    reader::{MAX_REPLY_BYTES, read},
    reading::Reading,
};
pub(crate) use self::{
    exchange::Setting,
    reader::codes_in,
    rulings::ReplyChecks,
    step::{Step, brings_in_a_person},
};
