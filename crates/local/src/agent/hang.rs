//! Sees that an agent hangs, long before its time is up.

use std::time::Duration;

use crate::run::local_run::LocalStages;

/// When a hang is taken to be certain.
pub struct HangWatch {
    /// Nothing of the agent's may have run for this long.
    pub quiet_for: Duration,
    /// For the whole run. A timeout of the agent's own that is longer changes nothing.
    pub time_allowed: Duration,
    pub our_ports: Vec<u16>,
}

impl HangWatch {
    /// Returns once the agent waits for something that a fault keeps from it, and nothing could end that wait in time.
    #[cfg(target_os = "linux")]
    pub async fn until_certain(&self, run: &LocalStages) {
        use tokio::time::Instant;

        use crate::process::stillness::SleepingThreads;

        const LOOK_EVERY: Duration = Duration::from_secs(1);
        let mut asleep: Option<(SleepingThreads, Instant)> = None;
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let threads = if run.owes_nothing_after_a_fault() { SleepingThreads::now() } else { None };
            match (&asleep, threads) {
                (Some((before, since)), Some(threads)) if *before == threads => {
                    let sleeps_past_its_time = threads.shortest_timeout >= self.time_allowed;
                    if since.elapsed() >= self.quiet_for
                        && sleeps_past_its_time
                        && threads.depend_only_on_us(&self.our_ports)
                    {
                        return;
                    }
                }
                (_, threads) => asleep = threads.map(|threads| (threads, Instant::now())),
            }
        }
    }

    #[cfg(not(target_os = "linux"))]
    pub async fn until_certain(&self, _: &LocalStages) {
        std::future::pending().await
    }
}
