//! Gives the sidecar the volumes that hold the server's certificate and key, so that the operator reads no Secret.

use std::path::{Component, Path};

use k8s_openapi::api::core::v1::{PodSpec, VolumeMount};
use mcpfault_crds::spec::Tls;

use crate::attach::Obstacle;

/// The files' paths in the sidecar, and the mounts that put them there.
pub fn for_tls(
    pod: &str,
    spec: &PodSpec,
    port: u16,
    tls: &Tls,
    target_index: usize,
) -> Result<(Tls, Vec<VolumeMount>), Obstacle> {
    let mut containers: Vec<_> = spec.containers.iter().collect();
    containers.sort_by_key(|container| {
        !container.ports.iter().flatten().any(|declared| declared.container_port == i32::from(port))
    });
    let mut mounts: Vec<VolumeMount> = Vec::new();
    let mut find = |file: &str| {
        let holds = |mount: &&VolumeMount| {
            Path::new(file).starts_with(&mount.mount_path)
                && mount.sub_path_expr.is_none()
                && !holds_token(spec, &mount.name)
        };
        let deepest = containers.iter().find_map(|container| {
            container.volume_mounts.iter().flatten().filter(holds).max_by_key(|mount| mount.mount_path.len())
        });
        let mount = deepest
            .filter(|_| Path::new(file).components().all(|part| part != Component::ParentDir))
            .ok_or_else(|| {
                let message = format!(
                    "pod {pod} mounts no volume that the sidecar may share at {file}: correct spec.targets[{target_index}].tls"
                );
                Obstacle::new("TlsNotMounted", message)
            })?;
        let mount_path = path_of(&mount.name);
        // An ephemeral container may not mount a subPath, so it gets the whole volume.
        let inside = [
            &mount_path,
            mount.sub_path.as_deref().unwrap_or_default(),
            &file[mount.mount_path.trim_end_matches('/').len()..],
        ];
        let path = Path::new(&inside.join("/")).components().collect::<std::path::PathBuf>().display().to_string();
        if mounts.iter().all(|known| known.name != mount.name) {
            mounts.push(VolumeMount {
                name: mount.name.clone(),
                mount_path,
                read_only: Some(true),
                ..VolumeMount::default()
            });
        }
        Ok(path)
    };
    let files = Tls { cert_file: find(&tls.cert_file)?, key_file: find(&tls.key_file)? };
    Ok((files, mounts))
}

pub fn path_of(volume: &str) -> String {
    format!("/tls/{volume}")
}

/// The sidecar never gets a service account's token.
pub fn holds_token(spec: &PodSpec, volume: &str) -> bool {
    let volume = spec.volumes.iter().flatten().find(|known| known.name == volume);
    volume
        .and_then(|volume| volume.projected.as_ref()?.sources.as_ref())
        .is_some_and(|sources| sources.iter().any(|source| source.service_account_token.is_some()))
}
