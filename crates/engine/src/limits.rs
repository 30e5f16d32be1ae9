//! How much a proxy may hold.

const MIB: usize = 1 << 20;

/// What a sidecar may hold. Past a limit, traffic is relayed unread or a fault does not fire.
#[derive(Clone, Copy, Debug)]
pub struct ProxyLimits {
    pub message_bytes: usize,
    /// All messages being read, held or waiting to be recorded.
    pub buffer_bytes: usize,
    /// Results kept for the guard, and as much again for faults that serve an earlier one.
    pub kept_bytes: usize,
    pub held_calls: usize,
    /// Records that wait for the operator. A fifth as many are kept after they are sent.
    pub records: usize,
    /// Whether to load the token vocabulary. Without it, tokens are estimated from bytes.
    pub vocabulary: bool,
}

impl ProxyLimits {
    pub const USUAL: ProxyLimits = ProxyLimits {
        message_bytes: 16 * MIB,
        buffer_bytes: 64 * MIB,
        kept_bytes: 16 * MIB,
        held_calls: 10_000,
        records: 20_000,
        vocabulary: true,
    };
    /// For a pod with little memory to share.
    pub const SMALL: ProxyLimits = ProxyLimits {
        message_bytes: MIB,
        buffer_bytes: 4 * MIB,
        kept_bytes: MIB,
        held_calls: 200,
        records: 5000,
        vocabulary: false,
    };
}
