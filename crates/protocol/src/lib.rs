//! What the parts of mcpfault say to each other: plans, records and notices. Also the one judgement of whether two calls
//! are the same, which the guard and the checks share.

pub mod credentials;
pub mod digest;
pub mod hidden;
pub mod link;
pub mod pin;
pub mod record;
pub mod sameness;
pub mod tasks;
pub mod time;
mod unread;
pub mod verbs;

/// For serde's `skip_serializing_if`, which keeps records and fingerprints small.
/// For `skip_serializing_if`.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
