//! Gives the sidecar the volumes that hold the server's certificate and key, so that the operator reads no Secret.

use std::path::{Component, Path, PathBuf};

use k8s_openapi::api::core::v1::{PodSpec, VolumeMount};
use mcpfault_crds::spec::Tls;

use crate::attach::{Obstacle, port::declares_port};

/// The files' paths in the sidecar, and the mounts that put them there.
pub fn for_tls(
    pod: &str,
    spec: &PodSpec,
    port: u16,
    tls: &Tls,
    target_index: usize,
) -> Result<(Tls, Vec<VolumeMount>), Obstacle> {
    let find = |file: &str| {
        mount_holding(spec, port, file).ok_or_else(|| {
            let message = format!(
                "pod {pod} mounts no volume that the sidecar may share at {file}: correct spec.targets[{target_index}].tls"
            );
            Obstacle::new("TlsNotMounted", message)
        })
    };
    let cert_mount = find(&tls.cert_file)?;
    let key_mount = find(&tls.key_file)?;
    let files = Tls {
        cert_file: path_in_sidecar(cert_mount, &tls.cert_file),
        key_file: path_in_sidecar(key_mount, &tls.key_file),
    };
    let mut mounts = vec![sidecar_mount(&cert_mount.name)];
    if key_mount.name != cert_mount.name {
        mounts.push(sidecar_mount(&key_mount.name));
    }
    Ok((files, mounts))
}

/// The deepest mount that holds the file, in the first container that has one. The server's container is tried first.
fn mount_holding<'a>(spec: &'a PodSpec, server_port: u16, file: &str) -> Option<&'a VolumeMount> {
    let file = Path::new(file);
    if file.components().any(|part| part == Component::ParentDir) {
        return None;
    }
    let holds_the_file = |mount: &&VolumeMount| {
        file.starts_with(&mount.mount_path) && mount.sub_path_expr.is_none() && !holds_token(spec, &mount.name)
    };
    let (servers, others): (Vec<_>, Vec<_>) =
        spec.containers.iter().partition(|container| declares_port(container, server_port));
    servers.into_iter().chain(others).find_map(|container| {
        container.volume_mounts.iter().flatten().filter(holds_the_file).max_by_key(|mount| mount.mount_path.len())
    })
}

/// An ephemeral container may not mount a subPath, so the sidecar gets the whole volume.
fn path_in_sidecar(server_mount: &VolumeMount, file: &str) -> String {
    let mount_depth = Path::new(&server_mount.mount_path).components().count();
    let mut path = PathBuf::from(path_of(&server_mount.name));
    path.extend(Path::new(server_mount.sub_path.as_deref().unwrap_or_default()).components());
    path.extend(Path::new(file).components().skip(mount_depth));
    path.display().to_string()
}

fn sidecar_mount(volume: &str) -> VolumeMount {
    VolumeMount { name: volume.into(), mount_path: path_of(volume), read_only: Some(true), ..VolumeMount::default() }
}

/// Whether a container with these mounts has every volume that is wanted.
pub fn has_all(mounts: &Option<Vec<VolumeMount>>, wanted: &[VolumeMount]) -> bool {
    wanted.iter().all(|wanted| mounts.iter().flatten().any(|mount| mount.name == wanted.name))
}

/// Where the sidecar mounts a volume.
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
