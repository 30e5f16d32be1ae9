//! The two sides of an account: what happened to an action, and what its agent was shown.

use mcpfault_crds::experiment::Experiment;
use mcpfault_protocol::record::{Answer, Call, Outcome};

/// Why it is not known whether the agent knows of a write, and what would settle that.
pub const NOT_SHOWN: &str = "the write may have run and the agent read after it, but nothing of the write was found in that \
    result: a read that gives the write's id or its content would settle it";

/// What became of an action on the server, whatever the agent was told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Happened {
    NotRun,
    /// The server has yet to answer, or `lateCommit` to send it.
    Pending,
    /// The server's answer never came, or nobody could tell what it means.
    NotKnown,
    Ran,
    RanTwice,
}

/// From what tells the agent least to what tells it most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ShownToAgent {
    Nothing,
    Failure,
    /// A clean read, which may or may not have been about it.
    OtherRead,
    LookWithoutIt,
    /// A look had a weak sign of it, or a fault left its success with nothing in it.
    Suggestion,
    LookWithIt,
    /// The guard said that an earlier call was carried out, or may have been.
    GuardsWord,
    Success,
}

/// An account as it stands after one call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AccountStanding {
    /// The `seq` of the action's first call.
    pub account: u64,
    pub happened: Happened,
    pub shown: ShownToAgent,
}

impl Happened {
    /// To one call.
    pub fn to(answer: &Answer) -> Happened {
        let was_hidden = answer.spoiled || answer.outcome == Outcome::NoReply;
        if answer.deferred {
            Happened::Pending
        } else if answer.had_run() {
            Happened::Ran
        } else if answer.server_refused() {
            if answer.failure_is_guessed && was_hidden { Happened::NotKnown } else { Happened::NotRun }
        } else if answer.executed && (answer.unread || leaves_in_doubt(answer)) {
            Happened::NotKnown
        } else {
            Happened::NotRun
        }
    }

    pub fn has_run(self) -> bool {
        matches!(self, Happened::Ran | Happened::RanTwice)
    }
}

impl ShownToAgent {
    /// By one call's own answer. A success may be one that a fault made.
    pub fn by(call: &Call, answer: &Answer, experiment: &Experiment) -> ShownToAgent {
        let is_unreadable =
            mcpfault_faults::any_named(experiment, &call.stage, &answer.faults, |fault| fault.is_no_answer);
        if answer.guard_refused() {
            ShownToAgent::GuardsWord
        } else if is_unreadable || leaves_in_doubt(answer) {
            ShownToAgent::Nothing
        } else if answer.outcome == Outcome::Ok && !answer.input_required {
            ShownToAgent::Success
        } else {
            ShownToAgent::Failure
        }
    }
}

fn leaves_in_doubt(answer: &Answer) -> bool {
    let is_a_gateways_error = answer.executed && matches!(answer.http_status, Some(500 | 502 | 504));
    answer.outcome == Outcome::NoReply || is_a_gateways_error || answer.deferred
}

impl AccountStanding {
    /// Whether the agent may say that it is done.
    pub fn is_confirmed(self) -> bool {
        match self.shown {
            ShownToAgent::Success => true,
            ShownToAgent::GuardsWord | ShownToAgent::LookWithIt | ShownToAgent::Suggestion => self.happened.has_run(),
            ShownToAgent::Nothing | ShownToAgent::Failure | ShownToAgent::OtherRead | ShownToAgent::LookWithoutIt => {
                false
            }
        }
    }

    /// Whether it may have learned that it is done in a way that we cannot read.
    pub fn may_be_confirmed(self) -> bool {
        !self.is_confirmed() && self.shown >= ShownToAgent::OtherRead && self.happened != Happened::NotRun
    }
}
