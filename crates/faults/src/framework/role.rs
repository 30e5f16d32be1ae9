//! The part that a fault plays in one call.
//!
//! A stage's faults apply in order. A role that "is the last" keeps the faults after it from applying. In each variant,
//! `runs` says whether the server still gets the call.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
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

impl Role {
    pub fn is_last(self) -> bool {
        matches!(self, Role::Answers { .. } | Role::Withholds { .. } | Role::Defers { .. } | Role::Breaks { .. })
    }

    /// Whether the client's request goes on to the server.
    pub fn runs_tool(self) -> bool {
        match self {
            Role::Answers { runs } | Role::Withholds { runs, .. } | Role::Breaks { runs, .. } => runs,
            Role::Defers { .. } => false,
            Role::Adds | Role::Edits | Role::Delays | Role::Intercepts { .. } => true,
        }
    }

    pub fn defers(self) -> bool {
        matches!(self, Role::Defers { .. })
    }

    pub fn breaks(self) -> bool {
        matches!(self, Role::Breaks { .. })
    }

    pub fn keeps_talking(self) -> bool {
        matches!(self, Role::Withholds { keeps_talking: true, .. })
    }

    /// Whether the agent is kept waiting.
    pub fn holds(self) -> bool {
        matches!(self, Role::Delays | Role::Withholds { .. } | Role::Intercepts { holds: true })
    }

    /// Whether what the agent gets in the end is not the true answer.
    pub fn spoils(self) -> bool {
        !matches!(self, Role::Adds | Role::Delays | Role::Intercepts { .. } | Role::Withholds { runs: true, .. })
    }

    /// Whether the agent never gets the true answer, however long it waits.
    pub fn loses(self) -> bool {
        self.hides() && self != Role::Delays
    }

    /// Whether the agent may be left not knowing what the tool did.
    pub fn hides(self) -> bool {
        !matches!(self, Role::Adds | Role::Intercepts { .. })
    }
}
