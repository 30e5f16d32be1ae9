//! Kubernetes, as the operator and the command line both know it.
//!
//! [`attach`] decides whether and how a pod gets a sidecar. [`client`] starts, steers and reads runs, as a person would
//! with kubectl. [`preflight`] uses both to say what an experiment would do.

pub mod attach;
pub mod chat_webhook;
pub mod client;
pub mod preflight;
pub mod sweep_marks;
