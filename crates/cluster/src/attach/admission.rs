//! Whether a pod can be given a resident sidecar with no harm to it.

use anyhow::{bail, ensure};
use k8s_openapi::{
    api::{core::v1::Pod, networking::v1::NetworkPolicy},
    apimachinery::pkg::version::Info,
};
use kube::ResourceExt;

use crate::attach::{
    install::InstallSettings,
    named_port::{self, NamedPort},
    policies, resident,
};

/// The first Kubernetes that lets a Service find a port's name in a native sidecar.
const MIN_MINOR_VERSION: u32 = 33;

/// What the decision needs to know of the pod's namespace and cluster.
pub struct AdmissionContext<'a> {
    pub namespace: &'a str,
    pub version: &'a Info,
    pub policies: &'a [NetworkPolicy],
    /// Pods of the namespace that have yet to start.
    pub pending: &'a [Pod],
}

/// The server's port, or why the pod is to be left alone.
pub fn admit(pod: &Pod, install: &InstallSettings, context: &AdmissionContext) -> anyhow::Result<NamedPort> {
    ensure!(!install.limits.forbids(context.namespace), "namespace {} is forbidden", context.namespace);
    let port = named_port::port(pod)?;
    ensure!(
        minor_version(context.version) >= MIN_MINOR_VERSION,
        "it takes Kubernetes 1.{MIN_MINOR_VERSION} for a Service to find a native sidecar's port"
    );
    let cuts_off = |policy: &&NetworkPolicy| policies::would_cut_off(policy, context.policies, pod.labels(), &port);
    if let Some(policy) = context.policies.iter().find(cuts_off) {
        bail!(
            "NetworkPolicy {} allows port {} and not 17410, the sidecar's: allow both",
            policy.name_any(),
            port.number
        );
    }
    // A server does not start until its sidecar has, so one such pod is enough.
    let image = &install.sidecar.image;
    let stuck =
        context.pending.iter().find(|other| resident::stuck_sidecar(other).is_some_and(|stuck| stuck.image == *image));
    if let Some(other) = stuck {
        bail!("pod {} cannot get the sidecar's image, {image}: mend that, and then delete that pod", other.name_any());
    }
    Ok(port)
}

/// Managed clusters write it as `33+`.
pub fn minor_version(version: &Info) -> u32 {
    version.minor.trim_end_matches('+').parse().unwrap_or(0)
}
