//! The processes that a run starts: their streams, the signals that stop them, and the clean-up after a kill.

pub mod child;
mod descendants;
pub mod interrupts;
pub mod printing;
#[cfg(target_os = "linux")]
pub mod stillness;
pub mod streams;
pub mod warden;
