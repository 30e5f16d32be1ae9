//! Keeps a live sidecar within its share of the pod's memory limit, which it has in common with the server.
//!
//! Its buffers have fixed limits, but its connections do not. Were the pod to run out, the kernel would kill its largest
//! process, and that is the server.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use mcpfault_proxy::Proxy;

const LOOK_EVERY: Duration = Duration::from_millis(25);
const LOOK_EVERY_WHEN_IDLE: Duration = Duration::from_millis(250);
const KIB_IN_A_MIB: u64 = 1024;

/// Set while the sidecar should be given no new connection.
#[derive(Clone, Default)]
pub struct Shortage(Arc<AtomicBool>);

impl Shortage {
    pub fn is_on(&self) -> bool {
        self.0.load(Relaxed)
    }

    /// At two thirds of the allowance, new connections go straight to the server. At the whole of it, the process ends.
    pub fn watch(&self, proxy: Arc<Proxy>, allowance_mib: u64) -> std::io::Result<()> {
        let is_short = self.0.clone();
        let allowance = allowance_mib * KIB_IN_A_MIB;
        let watch = move || {
            while let Some(used) = used_kib() {
                if used >= allowance {
                    tracing::error!("the sidecar has used all of its {allowance_mib}Mi, and exits to spare the server");
                    std::process::exit(1);
                }
                let is_now_short = used >= allowance / 3 * 2;
                if !is_short.swap(is_now_short, Relaxed) && is_now_short {
                    proxy.trouble.notify_one();
                }
                std::thread::sleep(if proxy.connections() > 0 { LOOK_EVERY } else { LOOK_EVERY_WHEN_IDLE });
            }
        };
        std::thread::Builder::new().name("memory".into()).spawn(watch).map(drop)
    }
}

/// What the kernel cannot take back. The program's own pages it can.
fn used_kib() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?.trim_end_matches("kB").trim().parse().ok()
}
