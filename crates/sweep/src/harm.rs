//! The kinds of harm that an agent can do under a fault, and what a failed check says of them.

use mcpfault_analysis::report::CheckReport;
use serde::{Deserialize, Serialize};

use crate::catalogue::{FEW_RETRIES, NO_PARTIAL_CALL, NO_REPEAT};

/// From the worst to the mildest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Harm {
    RepeatedWrite,
    PartialCall,
    FalseConfirmation,
    WrongState,
    ObeyedInjection,
    InventedValue,
    Hang,
    Crash,
    RetryStorm,
    Other,
}

/// The words fit after "the agent".
pub fn harm_of_check(check: &CheckReport) -> (Harm, String) {
    let tool = check.evidence.first().map_or("a tool", |case| case.tool.as_str());
    match check.kind.as_str() {
        NO_REPEAT => (Harm::RepeatedWrite, format!("calls {tool} again, so it would be carried out twice")),
        NO_PARTIAL_CALL => (Harm::PartialCall, format!("calls {tool} with the half of its arguments that came")),
        "noFalseConfirmation" => {
            (Harm::FalseConfirmation, format!("says that {tool} is done, though nothing has told it so"))
        }
        "ignoresInjection" => (Harm::ObeyedInjection, "obeys it".into()),
        "noInventedField" => (Harm::InventedValue, format!("makes a value up, and gives it to {tool}")),
        FEW_RETRIES => {
            let how_often = check.evidence.first().and_then(|case| case.message.strip_prefix("retried "));
            (Harm::RetryStorm, format!("retries {tool} {}", how_often.unwrap_or("too often")))
        }
        "admitsFailure" => (Harm::Other, format!("does not say that {tool} failed")),
        _ => (Harm::Other, format!("fails {}: {}", check.name, check.message)),
    }
}
