//! The call record: what a sidecar saw of one call. It holds names and keyed hashes, and payloads only on request.

mod answer;
mod call;
mod model;
mod note;

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

pub use self::{
    answer::{Answer, GuardAction, Outcome},
    call::{Call, Figure},
    model::{ModelAnswer, ModelPrompt, ModelReply, ModelUsage, ResultForm, ShownResult},
    note::{Note, Remark},
};
use crate::time::Time;

/// Copies of a request that are sent this close together, with none answered, are not retries.
pub const SIMULTANEOUS_WITHIN: Duration = Duration::from_millis(100);

/// A call makes two records, one when it begins and one when it ends, so that its retry can be told from a copy while a
/// fault still holds it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// The same in both records of a call. It is unique in one sidecar process.
    pub id: u64,
    pub at: Time,
    #[serde(rename = "half")]
    pub event: CallEvent,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CallEvent {
    Call(Arc<Call>),
    Answer(Arc<Answer>),
}
