//! What the command line asks of a cluster.

mod connection;
pub mod forward;
pub mod gateway;
pub mod halt;
mod http_proxy;
pub mod launch;
pub mod operator;
pub mod pod_tools;
mod run;
pub mod series;

pub use self::{
    connection::{KubeFlags, plainly},
    http_proxy::drop_empty_exemptions,
    run::{ClusterRun, POLL, plain_name, read},
};
