//! What a fault does to a request to a model.

use std::time::Duration;

use mcpfault_wire::model::ModelError;

/// In each variant, `after_execution` says that the model gets the request, and that a stream begins.
#[derive(Clone, Debug, PartialEq)]
pub enum ModelEffect {
    /// The request waits this long, and then goes on.
    Delays(Duration),
    /// Nothing more comes until the request is `max` old, or else until the fault ends.
    Stalls {
        max: Option<Duration>,
        after_execution: bool,
    },
    Fails {
        failure: ModelFailure,
        after_execution: bool,
    },
    /// The answer ends inside a tool call's arguments.
    CutsOff {
        is_flagged: bool,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum ModelFailure {
    Error(ModelError),
    Disconnect,
}

impl ModelEffect {
    /// Whether it keeps the faults after it from applying.
    pub fn is_last(&self) -> bool {
        !matches!(self, ModelEffect::Delays(_))
    }

    /// Whether the agent is kept waiting.
    pub fn holds(&self) -> bool {
        matches!(self, ModelEffect::Delays(_) | ModelEffect::Stalls { .. })
    }
}
