//! Decides whether and how a pod gets a sidecar. There is no I/O here, so the operator and `mcpfault preflight` reach the
//! same answers from the same objects.

pub mod admission;
mod ephemeral;
pub mod gateway;
pub mod hold;
pub mod inject;
mod install;
pub mod limits;
pub mod memory;
mod mesh;
pub mod mounts;
mod namespace;
mod obstacle;
pub mod policies;
mod port;
pub mod resident;
mod sidecar;
mod step;
#[cfg(test)]
mod tests;

pub use self::{
    install::{Install, QUERY_PORT},
    mesh::Mesh,
    namespace::{is_opted_in, not_opted_in},
    obstacle::Obstacle,
    sidecar::{AUTHORITIES, Running, SidecarSettings, Step, Trust, authorities_in},
    step::{
        fails_open, has_ended, injection, is_ready, is_running, is_serving, next, refusal, running_in, server_port,
    },
};
