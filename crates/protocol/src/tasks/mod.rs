//! Which task a request to a model goes on with, and which task's model asked for a tool call.
//!
//! The guard asks these questions as calls come, and the analysis asks them of the records. Both use the types here.

mod asked_call;
mod links;
mod open_asks;

use serde::{Deserialize, Serialize};

pub use self::{
    asked_call::{ArgumentValue, AskedCall, names_tool, without_prefixes},
    links::{TaskLink, TaskLinks},
    open_asks::{AskPlace, OpenAsks, SentCall, Tie, TieKind},
};
use crate::digest::Digest;

/// Names a task among those of one run.
pub type TaskId = u64;

/// What has happened to one request to a model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskNews {
    /// Drawn at random by the pod that took the request.
    pub request: u64,
    pub event: TaskEvent,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum TaskEvent {
    /// The request goes on from an earlier answer.
    Continued { follows: Vec<Digest> },
    /// The model asks for tools. If a fault cuts the last of them off, the agent gets the answer only once every guard knows.
    Asked { source: Digest, known_as: Vec<Digest>, asks: Vec<AskedCall>, is_cut_by_a_fault: bool },
    /// A fault keeps the true answer from the agent, which may now start its task again.
    Failed { source: Digest },
}
