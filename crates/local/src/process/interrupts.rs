//! The signals by which a person, or whatever started us, asks a run to stop.

use futures::future::select_all;
use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};

pub struct Interrupts(Vec<(Signal, unix::Signal)>);

impl Interrupts {
    pub fn new() -> std::io::Result<Interrupts> {
        Interrupts::and(&[])
    }

    /// With some more signals.
    pub fn and(others: &[Signal]) -> std::io::Result<Interrupts> {
        let hang_up = (!is_under_nohup()).then_some(Signal::HUP);
        let mut streams = Vec::new();
        for signal in [Signal::INT, Signal::TERM].into_iter().chain(hang_up).chain(others.iter().copied()) {
            streams.push((signal, unix::signal(SignalKind::from_raw(signal.as_raw()))?));
        }
        Ok(Interrupts(streams))
    }

    pub async fn next(&mut self) -> Signal {
        let (_, index, _) = select_all(self.0.iter_mut().map(|(_, stream)| Box::pin(stream.recv()))).await;
        self.0[index].0
    }
}

/// Whether SIGHUP is being ignored. Only Linux shows that.
fn is_under_nohup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_some_and(|mask| mask & 1 << (Signal::HUP.as_raw() - 1) != 0)
}
