//! Tells whether a pod is in a service mesh.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mesh {
    IstioSidecar,
    IstioAmbient,
    Linkerd,
}

impl Mesh {
    pub fn of(pod: &Pod) -> Option<Mesh> {
        let spec = pod.spec.as_ref()?;
        let has_container = |name: &str| {
            spec.containers.iter().chain(spec.init_containers.iter().flatten()).any(|container| container.name == name)
        };
        if has_container("istio-proxy") {
            Some(Mesh::IstioSidecar)
        } else if has_container("linkerd-proxy") {
            Some(Mesh::Linkerd)
        } else if pod.annotations().get("ambient.istio.io/redirection").is_some_and(|state| state == "enabled") {
            Some(Mesh::IstioAmbient)
        } else {
            None
        }
    }

    /// Whether its proxy is in the pod. That one lets in only the probes that were there when it was added, and dials the
    /// server from one address for all callers.
    pub fn has_sidecar(self) -> bool {
        self != Mesh::IstioAmbient
    }
}
