//! The writes that `lateCommit` has yet to get an answer for.

use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

/// Each with its MCP session, and a token that is cancelled when it is done.
#[derive(Default)]
pub struct LateCommits(Mutex<Vec<(Option<String>, CancellationToken)>>);

impl LateCommits {
    /// The write is done when what this returns is dropped.
    pub fn add(&self, session: Option<String>) -> DropGuard {
        let done = CancellationToken::new();
        let mut pending = self.0.lock();
        pending.retain(|(_, done)| !done.is_cancelled());
        pending.push((session, done.clone()));
        done.drop_guard()
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().iter().all(|(_, done)| done.is_cancelled())
    }

    pub fn in_session(&self, session: &str) -> Vec<CancellationToken> {
        let pending = self.0.lock();
        let own = pending.iter().filter(|(own, done)| own.as_deref() == Some(session) && !done.is_cancelled());
        own.map(|(_, done)| done.clone()).collect()
    }
}
