//! Tells the sidecars of one run apart.

/// Chosen by whoever carries the messages. A sidecar that connects again keeps its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SidecarId(pub u64);
