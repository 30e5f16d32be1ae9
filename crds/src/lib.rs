//! The mcpfault API: the resource that users write, and the plans and records that our own processes exchange.

pub mod checks;
pub mod digest;
pub mod duration;
pub mod experiment;
pub mod faults;
pub mod file;
pub mod hidden;
pub mod link;
pub mod matching;
pub mod pin;
pub mod record;
pub mod sameness;
pub mod schedule;
pub mod schema;
pub mod spec;
pub mod status;
pub mod steering;
pub mod stored;
pub mod time;
pub mod validate;
pub mod workload;

/// The label that a namespace must carry, with the value `true`, before anything happens in it.
pub const OPT_IN_LABEL: &str = "mcpfault.dev/enabled";

/// The label, with the value `true`, that asks the webhook for a resident sidecar.
pub const INJECT_LABEL: &str = "mcpfault.dev/inject";
/// While a ConfigMap of this name is in the operator's namespace, every run is aborted and none starts.
pub const HALT_CONFIG_MAP: &str = "mcpfault-halt";

/// Where redirected connections reach a sidecar.
pub const PROXY_PORT: u16 = 17410;
/// Where the operator reaches a sidecar, over mutual TLS.
pub const ADMIN_PORT: u16 = 17411;
/// Where a sidecar serves `/metrics`.
pub const METRICS_PORT: u16 = 17412;
