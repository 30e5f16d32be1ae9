//! Aborts a run for a command that is about to exit, trying again through trouble with the API server.

use std::time::Duration;

use mcpfault_conductor::SteeringAction;
use mcpfault_crds::status::Status;
use tokio::time::{sleep, timeout};

use super::run::{ClusterRun, POLL_INTERVAL};

/// The command may itself run in a pod, which has 30 s to stop.
const ABORT_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq)]
pub enum AbortWait {
    UntilEnded,
    /// With no operator, the run never ends, so the annotation is all that can be waited for.
    UntilAnnotated,
}

pub struct AbortResult {
    /// The annotation was set, or the run has ended or is gone.
    pub is_stopping: bool,
    /// None if the run is gone, or if the wait was cut short.
    pub last_status: Option<Status>,
}

/// Gives up after `ABORT_TIMEOUT`, or as soon as `cancelled` is ready.
pub async fn with_retries(run: &ClusterRun, reason: &str, wait: AbortWait, cancelled: impl Future) -> AbortResult {
    let action = SteeringAction::Abort { reason: reason.into() };
    let mut is_stopping = false;
    let aborting = async {
        loop {
            if let Ok(status) = run.steer(&action).await {
                is_stopping = true;
                if status.phase.is_final() || wait == AbortWait::UntilAnnotated {
                    return Some(status);
                }
            } else if matches!(run.resource().await, Ok(None)) {
                is_stopping = true;
                return None;
            }
            sleep(POLL_INTERVAL).await;
        }
    };
    let last_status = tokio::select! {
        status = timeout(ABORT_TIMEOUT, aborting) => status.ok().flatten(),
        _ = cancelled => None,
    };
    AbortResult { is_stopping, last_status }
}
