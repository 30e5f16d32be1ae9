//! The ways that a call fails, and how a careful agent waits after one.

use std::time::Duration;

const RETRIES: u32 = 2;
const FIRST_BACKOFF: Duration = Duration::from_millis(200);

/// Why a call gave nothing to go on.
#[derive(Clone, Debug, PartialEq)]
pub enum CallFailure {
    /// No answer came, so the tool may have run.
    NoReply,
    Refused {
        message: String,
        retry_after: Option<Duration>,
    },
    UnknownTool,
}

/// Waits before the next attempt, or gives the failure back if there is to be none.
pub async fn back_off(failure: CallFailure, retries: &mut u32) -> Result<(), CallFailure> {
    let asked = match &failure {
        CallFailure::Refused { retry_after: Some(wait), .. } => *wait,
        _ => Duration::ZERO,
    };
    if failure == CallFailure::UnknownTool || *retries == RETRIES {
        return Err(failure);
    }
    tokio::time::sleep(asked.max(FIRST_BACKOFF * (1 << *retries))).await;
    *retries += 1;
    Ok(())
}
