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
        let has = |name: &str| {
            spec.containers.iter().chain(spec.init_containers.iter().flatten()).any(|own| own.name == name)
        };
        if has("istio-proxy") {
            Some(Mesh::IstioSidecar)
        } else if has("linkerd-proxy") {
            Some(Mesh::Linkerd)
        } else {
            let redirection = pod.annotations().get("ambient.istio.io/redirection");
            redirection.is_some_and(|state| state == "enabled").then_some(Mesh::IstioAmbient)
        }
    }

    /// Whether its proxy is in the pod. That one lets in only the probes that were there when it was added, and dials the
    /// server from one address for all callers.
    pub fn has_sidecar(self) -> bool {
        self != Mesh::IstioAmbient
    }
}
