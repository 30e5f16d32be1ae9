//! Our rules in the pod's nftables. Each acts only on what is in a set, and the kernel empties that set after 3 s, so
//! it lets go by itself if the sidecar dies.

pub mod queue;
pub mod redirect;
mod rule;
mod transaction;

pub use self::transaction::LEASE;
