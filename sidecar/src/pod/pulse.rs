//! What the kubelet's probes ask of a resident sidecar or a gateway.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::runtime::Handle;

const BEAT_EVERY: Duration = Duration::from_secs(1);
const STALLED: Duration = Duration::from_secs(5);

/// Shows whether the proxy's thread still runs.
pub struct Pulse(Arc<Mutex<Instant>>);

impl Pulse {
    pub fn start(proxy: &Handle) -> Pulse {
        let last_beat = Arc::new(Mutex::new(Instant::now()));
        let beat = last_beat.clone();
        proxy.spawn(async move {
            loop {
                tokio::time::sleep(BEAT_EVERY).await;
                *beat.lock() = Instant::now();
            }
        });
        Pulse(last_beat)
    }

    pub fn is_alive(&self) -> bool {
        self.0.lock().elapsed() < STALLED
    }
}
