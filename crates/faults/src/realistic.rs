//! The failure mix of public MCP servers. The conductor draws each call's failure, and this maps it to another fault.

use std::time::Duration;

use mcpfault_crds::{
    duration::GoDuration,
    faults::{Corrupt, Corruption, Delay, Effect, Error, Failure, Malformation, Malformed, Realistic, Timeout},
};
use mcpfault_protocol::record::Remark;

use crate::{ApplyResult, CallContext, Fault, FaultRole, Reply};

/// Stands in until the draw says which fault takes its place.
impl Fault for Realistic {
    fn role(&self, _: &CallContext) -> Result<FaultRole, Remark> {
        Ok(FaultRole::Answers { runs: true })
    }

    fn apply(&self, _: &CallContext, _: &mut Reply) -> ApplyResult {
        Err(Remark::NotDue)
    }

    fn share_of_callers(&self) -> Option<f64> {
        Some(self.percent_of_callers.unwrap_or(100.0))
    }

    fn effect_for(&self, failure: Failure) -> Option<Effect> {
        Some(effect_of(failure))
    }
}

fn effect_of(failure: Failure) -> Effect {
    let corrupt =
        |style, percent| Effect::Corrupt(Corrupt { style: Some(style), percent_of_values: Some(percent), only: None });
    match failure {
        Failure::ExplicitError => {
            Effect::Error(Error { message: None, code: None, flagged: None, after_execution: None })
        }
        Failure::IncorrectOutput => corrupt(Corruption::Words, 35.0),
        Failure::SilentDrop => {
            Effect::Timeout(Timeout { after_execution: Some(true), max: None, progress_every: None })
        }
        Failure::InvalidOutput => Effect::Malformed(Malformed { form: Some(Malformation::WrongShape) }),
        Failure::MinorMistake => corrupt(Corruption::Typos, 8.0),
        Failure::DelayedResponse => {
            Effect::Delay(Delay { duration: GoDuration(Duration::from_secs(30)), jitter: None })
        }
    }
}
