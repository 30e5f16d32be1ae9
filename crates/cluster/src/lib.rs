//! What the operator and the command line both know of Kubernetes.

pub mod attach;
