//! Keeps a resident sidecar or a gateway from taking calls until it has the guard's writes, for a few seconds at most.
//!
//! It waits only if a run is likely to have some: the webhook has said so of a new pod, or the process before this one
//! was guarding when it died. With no operator, neither holds.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use mcpfault_protocol::link::{GUARD_WAIT, Lease, Order};
use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

/// That directory is the pod's, so it outlives a container. A volume of ours would stop `kubectl drain`.
pub const STATE_FILE: &str = "/dev/shm/mcpfault-guard";
const GUARDING: &str = "guarding";
const IDLE: &str = "idle";

pub struct GuardWait {
    is_over: CancellationToken,
    state_file: PathBuf,
    /// What the file says.
    is_saved_as_guarding: Mutex<bool>,
}

impl GuardWait {
    /// `is_announced`: the webhook has said that a run was guarding writes when the pod was made.
    pub fn new(state_file: &Path, is_announced: bool) -> GuardWait {
        let must_wait = match fs::read_to_string(state_file) {
            Ok(state) => state == GUARDING,
            Err(_) => is_announced,
        };
        let wait = GuardWait {
            is_over: CancellationToken::new(),
            state_file: state_file.into(),
            is_saved_as_guarding: Mutex::new(must_wait),
        };
        wait.write(must_wait);
        if !must_wait {
            wait.is_over.cancel();
        }
        wait
    }

    pub fn is_over(&self) -> bool {
        self.is_over.is_cancelled()
    }

    /// Connections that come meanwhile wait in the listener's queue.
    pub async fn until_over(&self) {
        self.wait_at_most(GUARD_WAIT).await;
    }

    /// Whether this order shows that every write has come, or that none is to be guarded.
    pub fn is_ended_by(order: &Order) -> bool {
        matches!(order, Order::EmptyGuard | Order::Lease(Lease { lacks_writes: false, .. }))
    }

    pub fn end(&self) {
        self.is_over.cancel();
    }

    /// The process that would follow this one reads it, to know whether to wait.
    pub fn save_state(&self, is_guarding: bool) {
        let mut saved = self.is_saved_as_guarding.lock();
        if *saved != is_guarding {
            *saved = is_guarding;
            self.write(is_guarding);
        }
    }

    async fn wait_at_most(&self, limit: Duration) {
        if timeout(limit, self.is_over.cancelled()).await.is_err() {
            tracing::warn!("the operator has not sent the guard's writes in time, so calls are taken without them");
            self.save_state(false);
            self.is_over.cancel();
        }
    }

    fn write(&self, is_guarding: bool) {
        if let Err(error) = fs::write(&self.state_file, if is_guarding { GUARDING } else { IDLE }) {
            tracing::warn!(%error, "cannot write {}, so a restart will not wait for the guard", self.state_file.display());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn it_waits_when_announced_or_after_dying_on_guard_and_gives_up_once() {
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().join("note");
        let restart = || GuardWait::new(&file, true);
        assert!(GuardWait::new(&directory.path().join("other"), false).is_over());

        let first = restart();
        assert!(!first.is_over());
        first.end();
        first.save_state(false);
        let second = restart();
        assert!(second.is_over());

        second.save_state(true);
        let third = restart();
        assert!(!third.is_over());
        third.wait_at_most(Duration::ZERO).await;
        assert!(third.is_over() && restart().is_over());
    }
}
