//! The signals by which a person, or whatever started us, asks a run to stop.

use futures::future::select_all;
use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};

pub struct Interrupts(Vec<(Signal, unix::Signal)>);

impl Interrupts {
    pub fn new() -> std::io::Result<Interrupts> {
        Interrupts::with_extra_signals(&[])
    }

    /// Catches `extra` as well as the usual signals.
    pub fn with_extra_signals(extra: &[Signal]) -> std::io::Result<Interrupts> {
        let mut signals = vec![Signal::INT, Signal::TERM];
        if !is_under_nohup() {
            signals.push(Signal::HUP);
        }
        signals.extend_from_slice(extra);
        let mut streams = Vec::new();
        for signal in signals {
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
    let hang_up_bit = 1 << (Signal::HUP.as_raw() - 1);
    ignored.is_some_and(|mask| mask & hang_up_bit != 0)
}
