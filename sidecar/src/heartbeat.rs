//! Notices when the proxy's thread has stalled, so that the kubelet's probes of a resident sidecar or a gateway fail.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::runtime::Handle;

const BEAT_EVERY: Duration = Duration::from_secs(1);
pub const STALLED_AFTER: Duration = Duration::from_secs(5);

/// Shows whether the proxy's thread still runs.
pub struct Heartbeat(Arc<Mutex<Instant>>);

impl Heartbeat {
    pub fn start(proxy: &Handle) -> Heartbeat {
        let last_beat = Arc::new(Mutex::new(Instant::now()));
        let beat = last_beat.clone();
        proxy.spawn(async move {
            loop {
                tokio::time::sleep(BEAT_EVERY).await;
                *beat.lock() = Instant::now();
            }
        });
        Heartbeat(last_beat)
    }

    pub fn is_alive(&self) -> bool {
        self.0.lock().elapsed() < STALLED_AFTER
    }
}
