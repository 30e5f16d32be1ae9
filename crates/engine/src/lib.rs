//! The life of a call: match, faults, guard, record. Events and the time go in, and actions come out.
//!
//! There is no socket, thread or clock here, so every race is a plain test. [`Engine`] takes the events, `flow` moves each
//! call through the phases in `call`, and whoever drives the engine carries out each [`EngineAction`].

mod access;
mod action;
mod argument_values;
mod armed;
mod call;
mod call_reader;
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
mod known_tasks;
mod limits;
mod listing;
mod looks;
mod model;
mod run;
mod shared;
mod sources;

pub use mcpfault_faults::{ModelFailure, Rejection};

pub use self::{
    action::{
        CallId, ChannelId, ChannelStep, Delivery, EngineAction, ForwardedBody, OwnMessage, OwnOutcome, OwnRequest,
        RecorderEvent, ResponseHandling, RunId,
    },
    call_reader::CallReader,
    context::RunContext,
    describe::Describer,
    engine::{EditScope, Engine, MessageDisposition},
    flow::{CLAIM_TIMEOUT, NoReply, Submission},
    limits::ProxyLimits,
    model::{HeldPart, ModelRequest, ModelResponse, ModelStep},
    sources::Sources,
};
