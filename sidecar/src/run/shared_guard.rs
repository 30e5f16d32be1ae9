//! Joins the guard to the clock, to the calls that wait on it, and to the other pods.

use std::{sync::Arc, time::Duration};

use mcpfault_engine::guard::{Decision, Guard, Incoming};
use mcpfault_protocol::{link::Fact, record::Remark, time::Time};
use parking_lot::Mutex;
use tokio::{sync::watch, time::timeout};

use crate::Sidecar;

pub struct SharedGuard {
    guard: Mutex<Guard>,
    changes: watch::Sender<()>,
    sidecar: Arc<Sidecar>,
}

impl SharedGuard {
    pub fn new(sidecar: Arc<Sidecar>, window: Duration) -> SharedGuard {
        let guard = Mutex::new(Guard::new(sidecar.limits.kept_bytes, window));
        SharedGuard { guard, changes: watch::Sender::new(()), sidecar }
    }

    pub fn is_empty(&self) -> bool {
        self.guard.lock().is_empty()
    }

    pub fn read<T>(&self, read: impl FnOnce(&Guard) -> T) -> T {
        read(&self.guard.lock())
    }

    /// Wakes the calls that wait, and passes any news on.
    pub fn change<T>(&self, change: impl FnOnce(&mut Guard, Time) -> T) -> T {
        let mut guard = self.guard.lock();
        let outcome = change(&mut guard, Time::now());
        self.pass_on(guard.take_news());
        self.changes.send_replace(());
        outcome
    }

    /// Waits for as long as the guard says to. `then` runs before any other call is decided, so that of two retries that
    /// race, the second meets the first.
    pub async fn decide<T>(&self, incoming: &Incoming<'_>, then: impl FnOnce(&mut Guard, Decision, Time) -> T) -> T {
        let mut changes = self.changes.subscribe();
        loop {
            {
                let (mut guard, now) = (self.guard.lock(), Time::now());
                changes.mark_unchanged();
                let decision = guard.decide(incoming, now);
                if decision != Decision::Wait {
                    let outcome = then(&mut guard, decision, now);
                    self.pass_on(guard.take_news());
                    return outcome;
                }
                self.pass_on(guard.take_news());
            }
            drop(timeout((incoming.arrived + Guard::MAX_WAIT).remaining(), changes.changed()).await);
        }
    }

    pub async fn until_hurried(&self, write: u64) {
        let mut changes = self.changes.subscribe();
        while !self.read(|guard| guard.is_hurried(write)) {
            drop(changes.changed().await);
        }
    }

    /// Returns once every other pod knows of the write, since its retry may go to any of them.
    pub async fn share(&self, write: u64) -> Result<(), Remark> {
        let write = self.read(|guard| guard.describe(write, Time::now())).ok_or(Remark::AtCapacity)?;
        if self.sidecar.uplink.share(Fact::HiddenWrite(write)).await { Ok(()) } else { Err(Remark::PeersUnsure) }
    }

    fn pass_on(&self, news: Vec<Fact>) {
        if !news.is_empty() {
            self.changes.send_replace(());
        }
        for fact in news {
            self.sidecar.uplink.tell(fact);
        }
    }
}
