//! Starts, steers and reads runs in a cluster, with the rights of the person at the command line.

pub mod abort;
pub mod agent_pods;
pub mod calls;
mod connection;
pub mod forward;
pub mod gateway;
pub mod halt;
mod http_proxy;
pub mod launch;
pub mod operator;
pub mod pod_tools;
pub mod poller;
mod run;
mod selector;
pub mod series;
mod steer;
pub mod sweep_runs;
pub mod targets;

pub use self::{
    connection::{KubeFlags, readable_error},
    http_proxy::drop_empty_no_proxy_entries,
    run::{ClusterRun, POLL_INTERVAL, resource_name},
};
