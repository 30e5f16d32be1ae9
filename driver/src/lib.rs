//! The loop that keeps a conductor going. It gives the conductor its sidecars' notices, its ticks and Prometheus's answers,
//! and carries its orders back. The operator and a local run differ only in their [`Links`].

mod driver;
mod prometheus;

pub use driver::{Driver, Links, SharedConductor};
pub use prometheus::Prometheus;
