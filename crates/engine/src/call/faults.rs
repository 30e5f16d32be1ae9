//! The faults that a call has been given.

use std::sync::Arc;

use mcpfault_crds::faults::Effect;
use mcpfault_faults::{Fault, FaultRole};
use mcpfault_protocol::{digest::Digest, link::Claim, time::Time};

use crate::armed::ArmedFault;

#[derive(Default)]
pub struct CallFaults {
    /// Those that are due and have not been applied yet.
    pub hits: Vec<FaultHit>,
    pub turns: Option<Box<ClaimedTurns>>,
    /// When those that were applied let the reply go, unless the stage ends first.
    pub held_until: Option<Time>,
    /// For a list of tools, those that need its schemas widened.
    pub widening: Vec<Arc<ArmedFault>>,
}

/// What the conductor counted for a call, so that turns which go unused can be given back.
pub struct ClaimedTurns {
    pub claim: Claim,
    pub unused: Vec<String>,
}

/// A fault that matches a call, and that may or may not be due.
pub struct Candidate {
    pub armed: Arc<ArmedFault>,
    pub role: FaultRole,
}

/// A fault that is due on a call.
#[derive(Clone)]
pub struct FaultHit {
    pub armed: Arc<ArmedFault>,
    /// For a mix of failures, the fault that plays the one that was drawn.
    pub drawn: Option<Arc<Effect>>,
    pub role: FaultRole,
    pub draw: Digest,
    /// Whether the conductor counted a turn for it.
    pub was_granted: bool,
}

impl FaultHit {
    pub fn fault(&self) -> &dyn Fault {
        self.drawn.as_deref().map_or(self.armed.fault(), mcpfault_faults::of)
    }
}
