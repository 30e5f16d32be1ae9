//! Decides whether and how a pod gets a sidecar. There is no I/O here, so the operator and `mcpfault preflight` reach the
//! same answers from the same objects.
//!
//! There are three kinds. A *live* sidecar is an ephemeral container in a running pod. A *resident* one is a native sidecar
//! that the webhook adds to a new pod. A *gateway* runs in pods of its own. Start reading at `step`.

pub mod admission;
mod ephemeral;
pub mod gateway;
pub mod hold;
pub mod inject;
mod install;
pub mod limits;
mod live;
pub mod memory;
mod mesh;
pub mod mounts;
mod named_port;
mod namespace;
mod obstacle;
mod patch;
mod pod_status;
pub mod policies;
mod port;
pub mod resident;
mod sidecar;
mod step;
#[cfg(test)]
mod tests;

pub use self::{
    install::{InstallSettings, QUERY_PORT},
    live::explain_refusal,
    mesh::Mesh,
    namespace::{is_opted_in, not_opted_in},
    obstacle::Obstacle,
    pod_status::{has_ended, is_ready, is_running, is_serving},
    sidecar::{AUTHORITIES_VARIABLE, AttachStep, RunningSidecar, SidecarSettings, TrustedAuthorities, authorities_in},
    step::{fails_open, injection_patch, next_step, running_sidecar, server_port},
};
