//! The flags that several commands share.

mod cluster;

pub use self::cluster::{ClusterArguments, EndpointArguments};
