//! Takes an agent's spans over OTLP/HTTP, and reads what they say of its model: its tokens, and its replies.

mod attributes;
mod conventions;
pub mod decode;
mod grpc;
mod lanes;
pub mod messages;
mod receiver;
mod refusal;
mod weigh;

pub use receiver::{Destination, Receiver};
pub use refusal::Refusal;

/// OTLP/HTTP's own.
pub const PORT: u16 = 4318;
