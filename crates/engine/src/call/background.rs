//! Work that a fault has the engine do for a call, and that may outlast the call.

use std::sync::Arc;

use mcpfault_wire::{client::Client, envelope::Text, request::Request};

use super::StageId;
use crate::action::{CallId, ChannelId};

pub enum BackgroundRequest {
    /// A write that is kept back until its time has come, or something cannot wait for it.
    DeferredWrite(LateWrite),
    /// The same, once the server has been sent it.
    LateCommit(LateWrite),
    /// The end of a session, which waits for the late commits in it.
    EndSession(Arc<Client>),
    /// The server has been sent a copy of this call, and is to get so many more.
    Copies { call: CallId, request: Arc<Request>, left: u32 },
    /// The server has been sent our answer. If it does not take that, the client gets the question after all.
    AnsweredQuestion(Question),
    /// The client gets the question when the stage's faults end.
    WithheldQuestion(Question),
}

pub struct LateWrite {
    pub request: Arc<Request>,
    pub stage: StageId,
    /// Its id in the guard.
    pub write: u64,
}

/// A request from the server to a person.
pub struct Question {
    pub channel: ChannelId,
    pub text: Text,
}

impl BackgroundRequest {
    pub fn late_write(&self) -> Option<&LateWrite> {
        match self {
            BackgroundRequest::DeferredWrite(late) | BackgroundRequest::LateCommit(late) => Some(late),
            _ => None,
        }
    }
}
