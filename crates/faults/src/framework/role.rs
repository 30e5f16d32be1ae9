//! The part that a fault plays in one call.
//!
//! A stage's faults apply in order. A role that "is the last" keeps the faults after it from applying. In each variant,
//! `runs` says whether the server still gets the call.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FaultRole {
    /// The agent still gets the true answer.
    Adds,
    /// The agent gets a changed answer, so the call counts as one that failed.
    Edits,
    /// The agent gets the true answer, but late.
    Delays,
    /// Deals with the server's questions to a person.
    Intercepts {
        /// Whether a question is held back unanswered.
        holds: bool,
    },
    /// Gives another answer, and is the last.
    Answers { runs: bool },
    /// Gives no answer for a time, and is the last.
    Withholds {
        runs: bool,
        /// Whether the agent still gets notices meanwhile. Otherwise it gets nothing at all.
        keeps_talking: bool,
    },
    /// Answers at once, has the server get the call later, and is the last.
    Defers { after: Duration },
    /// Fails the whole request that the call came in, and is the last.
    Breaks {
        runs: bool,
        /// True for an HTTP status, which must come before any other part of the response. False for a cut connection.
        by_status: bool,
    },
}

impl FaultRole {
    pub fn is_last(self) -> bool {
        matches!(
            self,
            FaultRole::Answers { .. }
                | FaultRole::Withholds { .. }
                | FaultRole::Defers { .. }
                | FaultRole::Breaks { .. }
        )
    }

    /// Whether the client's request goes on to the server.
    pub fn runs_tool(self) -> bool {
        match self {
            FaultRole::Answers { runs } | FaultRole::Withholds { runs, .. } | FaultRole::Breaks { runs, .. } => runs,
            FaultRole::Defers { .. } => false,
            FaultRole::Adds | FaultRole::Edits | FaultRole::Delays | FaultRole::Intercepts { .. } => true,
        }
    }

    pub fn defers(self) -> bool {
        matches!(self, FaultRole::Defers { .. })
    }

    pub fn breaks(self) -> bool {
        matches!(self, FaultRole::Breaks { .. })
    }

    pub fn keeps_talking(self) -> bool {
        matches!(self, FaultRole::Withholds { keeps_talking: true, .. })
    }

    /// Whether the agent is kept waiting.
    pub fn holds(self) -> bool {
        matches!(self, FaultRole::Delays | FaultRole::Withholds { .. } | FaultRole::Intercepts { holds: true })
    }

    /// Whether what the agent gets in the end is not the true answer.
    pub fn changes_answer(self) -> bool {
        !matches!(
            self,
            FaultRole::Adds
                | FaultRole::Delays
                | FaultRole::Intercepts { .. }
                | FaultRole::Withholds { runs: true, .. }
        )
    }

    /// Whether the agent never gets the true answer, however long it waits.
    pub fn loses_answer(self) -> bool {
        self.may_hide_outcome() && self != FaultRole::Delays
    }

    /// Whether the agent may be left not knowing what the tool did.
    pub fn may_hide_outcome(self) -> bool {
        !matches!(self, FaultRole::Adds | FaultRole::Intercepts { .. })
    }
}
