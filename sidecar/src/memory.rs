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

const CHECK_EVERY: Duration = Duration::from_millis(25);
const CHECK_EVERY_UNDER_PRESSURE: Duration = Duration::from_millis(2);
const CHECK_EVERY_WHEN_IDLE: Duration = Duration::from_millis(250);
const KIB_IN_A_MIB: u64 = 1024;
/// For its two sockets, and the server's end of ours. The kernel charges those to the pod too.
const KERNEL_KIB_EACH_CONNECTION: u64 = 12;

/// Set while the sidecar should be given no new connection.
#[derive(Clone, Default)]
pub struct MemoryPressure(Arc<AtomicBool>);

impl MemoryPressure {
    pub fn is_high(&self) -> bool {
        self.0.load(Relaxed)
    }

    /// At two thirds of the allowance, new connections go straight to the server. At the whole of it, the process ends.
    pub fn watch(&self, proxy: Arc<Proxy>, allowance_mib: u64) -> std::io::Result<()> {
        let pressure = self.clone();
        std::thread::Builder::new()
            .name("memory".into())
            .spawn(move || pressure.keep_checking(&proxy, allowance_mib))?;
        Ok(())
    }

    fn keep_checking(&self, proxy: &Proxy, allowance_mib: u64) {
        let allowance_kib = allowance_mib * KIB_IN_A_MIB;
        let has_own_cgroup = has_own_cgroup();
        while let Some(anonymous_kib) = anonymous_memory_kib() {
            let buffers_kib = if has_own_cgroup { socket_buffers_kib().unwrap_or(0) } else { 0 };
            let used_kib = anonymous_kib + buffers_kib + proxy.connections() as u64 * KERNEL_KIB_EACH_CONNECTION;
            if used_kib >= allowance_kib {
                tracing::error!("the sidecar has used all of its {allowance_mib}Mi, and exits to spare the server");
                std::process::exit(1);
            }
            let is_high = used_kib >= allowance_kib / 3 * 2;
            let was_high = self.0.swap(is_high, Relaxed);
            if is_high && !was_high {
                proxy.trouble.notify_one();
            }
            let pause = if proxy.connections() == 0 {
                CHECK_EVERY_WHEN_IDLE
            } else if is_high {
                CHECK_EVERY_UNDER_PRESSURE
            } else {
                CHECK_EVERY
            };
            std::thread::sleep(pause);
        }
    }
}

/// The memory that the kernel cannot reclaim. The pages of the program's own file do not count, since it can.
fn anonymous_memory_kib() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let amount = status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?;
    amount.trim_end_matches("kB").trim().parse().ok()
}

/// Whether /sys/fs/cgroup is this container's own, in version 2. Only that version charges socket buffers to the pod.
fn has_own_cgroup() -> bool {
    let is_at_the_top = std::fs::read_to_string("/proc/self/cgroup").is_ok_and(|own| own.trim() == "0::/");
    // The top of a whole machine has no limit.
    is_at_the_top && std::path::Path::new("/sys/fs/cgroup/memory.max").exists()
}

fn socket_buffers_kib() -> Option<u64> {
    let figures = std::fs::read_to_string("/sys/fs/cgroup/memory.stat").ok()?;
    let bytes: u64 = figures.lines().find_map(|line| line.strip_prefix("sock "))?.parse().ok()?;
    Some(bytes / 1024)
}
