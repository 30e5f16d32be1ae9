//! The signals by which a person, or whatever started us, asks a run to stop.

use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct Interrupts([Signal; 2]);

impl Interrupts {
    pub fn new() -> std::io::Result<Interrupts> {
        Ok(Interrupts([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    pub async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}
