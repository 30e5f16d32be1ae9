//! What the commands ask of a cluster.

mod connection;
mod http_proxy;
mod run;

pub use self::{
    connection::{ClusterArguments, plainly},
    http_proxy::drop_empty_exemptions,
    run::{ClusterRun, POLL, read},
};
