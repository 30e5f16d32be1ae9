//! Fits a sidecar into its pod's memory. An ephemeral container has no limit of its own: it shares that of its pod.

use k8s_openapi::api::core::v1::{PodSpec, ResourceRequirements};

use crate::attach::Obstacle;

pub const MIB: f64 = (1 << 20) as f64;
/// Below this the sidecar buffers less and loads no token vocabulary.
const SMALL_POD_BELOW: f64 = 512.0 * MIB;
const MIN_POD_LIMIT: f64 = 64.0 * MIB;
/// A call that a fault holds, with its two connections.
const BYTES_PER_HELD_CALL: f64 = MIB / 16.0;
/// The least that a small sidecar needs, with its buffers full.
const MIN_ALLOWANCE: f64 = 32.0 * MIB;
/// Room for full buffers and 10,000 held calls.
const MAX_ALLOWANCE: f64 = 1024.0 * MIB;

/// The arguments that fit a live sidecar into the pod.
pub fn live_arguments(pod: &str, spec: &PodSpec) -> Result<Vec<String>, Obstacle> {
    let Some(limit) = pod_limit(spec) else { return Ok(Vec::new()) };
    if limit < MIN_POD_LIMIT {
        let message = format!(
            "pod {pod} is limited to {:.0}Mi of memory, too little to share with the sidecar: give it {}Mi or more",
            limit / MIB,
            MIN_POD_LIMIT / MIB
        );
        return Err(Obstacle::new("PodTooSmall", message));
    }
    let size = if limit < SMALL_POD_BELOW { "--small".into() } else { held_calls_argument(limit) };
    Ok(vec![size, format!("--memory={:.0}", allowance(limit) / MIB)])
}

/// The pod's memory limit in bytes: its own, or else the sum of its containers'.
pub fn pod_limit(spec: &PodSpec) -> Option<f64> {
    if let Some(own_limit) = spec.resources.as_ref().and_then(limit) {
        return Some(own_limit);
    }
    let native_sidecars = spec.init_containers.iter().flatten().filter(|container| container.restart_policy.is_some());
    // One container with no limit leaves the pod with none.
    spec.containers.iter().chain(native_sidecars).map(|container| limit(container.resources.as_ref()?)).sum()
}

/// The most that a live sidecar lets itself use of a pod's limit.
pub fn allowance(limit: f64) -> f64 {
    if limit < SMALL_POD_BELOW { (limit / 4.0).max(MIN_ALLOWANCE) } else { (limit / 2.0).min(MAX_ALLOWANCE) }
}

/// About what it uses with ordinary traffic. Most of the larger figure is the token vocabulary.
pub fn usual_use(limit: f64) -> f64 {
    if limit < SMALL_POD_BELOW { 16.0 * MIB } else { 32.0 * MIB }
}

/// The argument that fits a resident sidecar or a gateway into its pod's limit, or else into its own.
pub fn resident_argument(own_resources: &serde_json::Value, spec: &PodSpec) -> Option<String> {
    let resources = match &spec.resources {
        Some(pod_resources) => pod_resources.clone(),
        None => serde_json::from_value(own_resources.clone()).ok()?,
    };
    limit(&resources).map(held_calls_argument)
}

/// Held calls may take a quarter of the limit.
fn held_calls_argument(limit: f64) -> String {
    format!("--held-calls={}", (limit / 4.0 / BYTES_PER_HELD_CALL) as u64)
}

fn limit(resources: &ResourceRequirements) -> Option<f64> {
    parse_quantity(&resources.limits.as_ref()?.get("memory")?.0)
}

/// Reads a Kubernetes quantity, such as `256Mi`. None unless it is above zero.
pub fn parse_quantity(quantity: &str) -> Option<f64> {
    let number = quantity.trim_end_matches(char::is_alphabetic);
    let suffix = &quantity[number.len()..];
    let bytes = number.parse::<f64>().ok()? * scale_of(suffix)?;
    if bytes > 0.0 { Some(bytes) } else { None }
}

fn scale_of(suffix: &str) -> Option<f64> {
    match suffix {
        "" => Some(1.0),
        "m" => Some(0.001),
        _ => match suffix.strip_suffix('i') {
            Some(prefix) => Some(1024f64.powi(power_of(prefix)?)),
            None => Some(1000f64.powi(power_of(suffix)?)),
        },
    }
}

fn power_of(prefix: &str) -> Option<i32> {
    let index = ["K", "M", "G", "T", "P", "E"].iter().position(|known| known.eq_ignore_ascii_case(prefix))?;
    Some(index as i32 + 1)
}
