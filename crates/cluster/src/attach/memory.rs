//! An ephemeral container has no memory of its own: it shares the limit of its pod.

use k8s_openapi::api::core::v1::{PodSpec, ResourceRequirements};

use crate::attach::Obstacle;

pub const MIB: f64 = (1 << 20) as f64;
/// Below this the sidecar buffers less and loads no token vocabulary.
const SMALL_POD_BELOW: f64 = 512.0 * MIB;
const MIN_POD_LIMIT: f64 = 64.0 * MIB;
/// With its two connections.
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

/// In bytes.
pub fn pod_limit(spec: &PodSpec) -> Option<f64> {
    let native_sidecars = spec.init_containers.iter().flatten().filter(|container| container.restart_policy.is_some());
    // One container with no limit leaves the pod with none.
    let summed =
        || spec.containers.iter().chain(native_sidecars).map(|container| limit(container.resources.as_ref()?)).sum();
    spec.resources.as_ref().and_then(limit).or_else(summed)
}

/// The most that a live sidecar lets itself use of a pod's limit.
pub fn allowance(limit: f64) -> f64 {
    if limit < SMALL_POD_BELOW { (limit / 4.0).max(MIN_ALLOWANCE) } else { (limit / 2.0).min(MAX_ALLOWANCE) }
}

/// About what it uses with ordinary traffic. Most of the larger figure is the token vocabulary.
pub fn usual_use(limit: f64) -> f64 {
    if limit < SMALL_POD_BELOW { 16.0 * MIB } else { 32.0 * MIB }
}

/// The same for a resident one, which has this limit or else its pod's.
pub fn resident_argument(own: &serde_json::Value, spec: &PodSpec) -> Option<String> {
    limit(&spec.resources.clone().or_else(|| serde_json::from_value(own.clone()).ok())?).map(held_calls_argument)
}

/// Held calls may take a quarter of the limit.
fn held_calls_argument(limit: f64) -> String {
    format!("--held-calls={}", (limit / 4.0 / BYTES_PER_HELD_CALL) as u64)
}

fn limit(resources: &ResourceRequirements) -> Option<f64> {
    bytes(&resources.limits.as_ref()?.get("memory")?.0)
}

/// Reads a Kubernetes quantity.
pub fn bytes(quantity: &str) -> Option<f64> {
    let number = quantity.trim_end_matches(char::is_alphabetic);
    let power = |prefix: &str| {
        ["K", "M", "G", "T", "P", "E"].iter().position(|known| known.eq_ignore_ascii_case(prefix)).map(|i| i as i32 + 1)
    };
    let scale = match &quantity[number.len()..] {
        "" => 1.0,
        "m" => 0.001,
        suffix => suffix
            .strip_suffix('i')
            .map_or_else(|| Some(1000f64.powi(power(suffix)?)), |prefix| Some(1024f64.powi(power(prefix)?)))?,
    };
    Some(number.parse::<f64>().ok()? * scale).filter(|bytes| *bytes > 0.0)
}
