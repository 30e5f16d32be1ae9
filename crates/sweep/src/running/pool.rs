//! The runs that are under way. One that only waits out a timeout leaves its core to another.

use std::time::Duration;

use futures::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use tokio::time::{Instant, sleep_until};

use crate::estimate::{Jobs, is_silent};

pub struct RunPool<'a, T> {
    jobs: Jobs,
    /// A run in which no reply comes is taken to be waiting once it has lasted as long as one with no fault.
    usual: Duration,
    running: FuturesUnordered<LocalBoxFuture<'a, (u64, T)>>,
    /// Each run's number, and from when it is taken to be waiting.
    waits: Vec<(u64, Option<Instant>)>,
    started: u64,
}

pub enum PoolEvent<T> {
    Done(T),
    /// A run has begun to wait.
    MayHaveRoom,
    Empty,
}

impl<'a, T: 'a> RunPool<'a, T> {
    pub fn new(jobs: Jobs, usual: Duration) -> Self {
        RunPool { jobs, usual, running: FuturesUnordered::new(), waits: Vec::new(), started: 0 }
    }

    pub fn has_room(&self) -> bool {
        let now = Instant::now();
        let busy = self.waits.iter().filter(|(_, waits_from)| waits_from.is_none_or(|time| time > now)).count();
        busy < self.jobs.busy && self.waits.len() < self.jobs.in_all
    }

    pub fn start(&mut self, fault: &str, run: impl Future<Output = T> + 'a) {
        self.started += 1;
        let number = self.started;
        self.waits.push((number, is_silent(fault).then(|| Instant::now() + self.usual)));
        self.running.push(run.map(move |done| (number, done)).boxed_local());
    }

    pub async fn next(&mut self) -> PoolEvent<T> {
        let now = Instant::now();
        let next_wait = self.waits.iter().filter_map(|(_, waits_from)| *waits_from).filter(|time| *time > now).min();
        tokio::select! {
            done = self.running.next() => {
                let Some((number, done)) = done else { return PoolEvent::Empty };
                self.waits.retain(|(other, _)| *other != number);
                PoolEvent::Done(done)
            }
            () = sleep_until(next_wait.unwrap_or(now)), if next_wait.is_some() => PoolEvent::MayHaveRoom,
        }
    }
}
