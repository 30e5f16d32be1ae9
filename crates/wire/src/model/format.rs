//! What each format must be able to do.

use std::{fmt::Debug, time::Duration};

use super::{cut::Cutter, event::Emit};
use crate::outline::Part;

pub trait ModelFormat: Debug + Send + Sync {
    fn read_request<'a>(&self, request: Part<'a>, emit: Emit<'_, 'a>);

    /// `answer` is a whole answer, or one event of a stream.
    fn read_answer<'a>(&self, answer: Part<'a>, emit: Emit<'_, 'a>);

    /// Whether the answer to this request is going to give its tokens.
    fn gives_usage(&self, _request: Part) -> bool {
        true
    }

    /// Whether a stream gives a call's arguments in pieces, so that it can break in the middle of them.
    fn streams_arguments(&self) -> bool {
        true
    }

    /// A whole answer, or one event of a stream, as it would be had the model stopped at the cut. None leaves the event out.
    fn cut(&self, answer: Part, cutter: &mut Cutter) -> Option<String>;

    /// The body that goes with an error status.
    fn error_body(&self, error: &ModelError) -> String;

    /// What ends a stream that fails after it has begun.
    fn error_in_stream(&self, error: &ModelError) -> String;
}

/// An error in a provider's name.
#[derive(Clone, Debug, PartialEq)]
pub struct ModelError {
    pub status: u16,
    pub retry_after: Option<Duration>,
    pub message: String,
}
