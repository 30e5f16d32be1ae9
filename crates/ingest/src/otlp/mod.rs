//! Takes an agent's spans over OTLP/HTTP, and reads what they say of its model: its tokens, and its replies.

mod attributes;
mod conventions;
pub mod decode;
mod grpc;
pub mod messages;
mod part_count;
mod quotas;
mod receiver;
mod refusal;

pub use receiver::{SpanDestination, SpanReceiver};
pub use refusal::ExportRefusal;

/// The standard port of OTLP/HTTP.
pub const PORT: u16 = 4318;
