//! The proxy as it runs in a pod: the redirect that brings it traffic, the admin port, and its own metrics.

#[cfg(target_os = "linux")]
pub mod pod;
