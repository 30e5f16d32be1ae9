//! The life of a call: match, faults, guard, record. Events and the time go in, and actions come out.
//!
//! There is no socket, thread or clock here, so every race is a plain test. [`Engine`] takes the events, `flow` moves each
//! call through the phases in `call`, and whoever drives the engine carries out each [`Action`].

mod access;
mod action;
mod armed;
mod call;
mod channel;
mod client_names;
mod context;
mod describe;
mod engine;
mod failure;
mod fingerprint;
mod flow;
mod guard;
mod identity;
mod limits;
mod listing;
mod looks;
mod run;
mod shared;
mod sources;

pub use mcpfault_faults::Rejection;

pub use self::{
    action::{
        Action, CallId, ChannelId, Delivery, Entry, Forwarded, Handling, OwnMessage, OwnOutcome, OwnRequest, RunId,
        Step,
    },
    context::RunContext,
    describe::Describer,
    engine::{Engine, Fate, Leeway},
    flow::{CLAIM_TIMEOUT, NoReply, Submission},
    limits::Limits,
    sources::Sources,
};
