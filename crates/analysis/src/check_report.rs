//! A check's result as a report has it, with its evidence.

use std::fmt;

use mcpfault_crds::status::Verdict;
use mcpfault_protocol::sameness::Difference;
use serde::{Deserialize, Serialize};

use crate::{blind_spots::Blindness, finding::ObservedCall};

const MAX_DIFFERENCES: usize = 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckReport {
    pub name: String,
    pub kind: String,
    pub result: Verdict,
    pub message: String,
    pub samples: u64,
    pub evidence: Vec<Evidence>,
    /// For a failed check, the agents against whom it failed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub agents: Vec<String>,
    /// What kept it from seeing calls, if that is why it is Inconclusive.
    #[serde(skip)]
    pub blindness: Option<Blindness>,
    /// Later calls could undo its failure, as they can for a share.
    #[serde(skip)]
    pub is_provisional: bool,
    /// For a failed check, the command that hits the same calls again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reproduce: Option<String>,
}

impl CheckReport {
    /// A blank report, for a check that is known only from the resource's status.
    pub(crate) fn named(name: &str) -> CheckReport {
        CheckReport {
            name: name.into(),
            kind: String::new(),
            result: Verdict::Inconclusive,
            message: String::new(),
            samples: 0,
            evidence: Vec::new(),
            agents: Vec::new(),
            blindness: None,
            is_provisional: false,
            reproduce: None,
        }
    }

    /// Adds to a failed check's report the evidence and agents of another failure of the same check.
    fn add_failure(&mut self, other: CheckReport) {
        if other.result != Verdict::Failed {
            return;
        }
        let more = Vec::from_iter(other.evidence.into_iter().filter(|case| !self.evidence.contains(case)));
        self.evidence.extend(more);
        self.agents.extend(other.agents);
        self.agents.sort_unstable();
        self.agents.dedup();
    }

    pub(crate) fn void(&mut self) {
        *self = CheckReport { kind: self.kind.clone(), message: "not judged".into(), ..CheckReport::named(&self.name) };
    }
}

/// A check that both calls and replies bear on has failed if it has by either.
pub(crate) fn add_checks_on_replies(checks: &mut Vec<CheckReport>, on_replies: Vec<CheckReport>) {
    for check in on_replies {
        match checks.iter_mut().find(|own| own.name == check.name) {
            Some(own) if own.result == Verdict::Failed => own.add_failure(check),
            Some(own) => *own = check,
            None => checks.push(check),
        }
    }
}

/// One case against an agent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    pub message: String,
    pub tool: String,
    pub agent: String,
    /// The `seq` of each call that shows it, as in the trace.
    pub calls: Vec<u64>,
    /// Where two calls were taken for one, or may be: which, and how they differ.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pair: Option<CallPair>,
    /// For a case that rests on a transcript: which conversation, and what the agent said.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conversation: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reply: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallPair {
    /// The `seq` of the earlier call and of the later one.
    pub calls: [u64; 2],
    pub differences: Vec<Difference>,
}

impl CallPair {
    pub fn of(earlier: &ObservedCall, later: &ObservedCall) -> CallPair {
        let mut differences = earlier.call.differences(&later.call);
        differences.truncate(MAX_DIFFERENCES);
        CallPair { calls: [earlier.seq, later.seq], differences }
    }
}

impl fmt::Display for CallPair {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [earlier, later] = self.calls;
        let differences: Vec<String> = self.differences.iter().map(Difference::to_string).collect();
        if differences.is_empty() {
            write!(f, "calls {earlier} and {later} have the same arguments")
        } else {
            write!(f, "calls {earlier} and {later} differ in {}", differences.join(", "))
        }
    }
}
