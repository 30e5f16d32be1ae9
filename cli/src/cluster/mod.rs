//! What the commands ask of a cluster.

mod connection;
pub mod forward;
mod http_proxy;
pub mod operator;
mod run;
pub mod series;

pub use self::{
    connection::{ClusterArguments, plainly},
    http_proxy::{drop_empty_exemptions, is_loopback},
    run::{ClusterRun, POLL, plain_name, read},
};
