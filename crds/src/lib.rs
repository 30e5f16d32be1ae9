//! The mcpfault API: the resources that users write and read, and their validation.

pub mod checks;
pub mod duration;
pub mod experiment;
pub mod faults;
pub mod file;
pub mod matching;
mod problem;
mod rules;
pub mod schedule;
pub mod schema;
pub mod spec;
pub mod status;
pub mod steering;
pub mod stored;
pub mod validate;
pub mod workload;

/// The label that a namespace must carry, with the value `true`, before anything happens in it.
pub const OPT_IN_LABEL: &str = "mcpfault.dev/enabled";

/// The label, with the value `true`, that asks the webhook for a resident sidecar.
pub const INJECT_LABEL: &str = "mcpfault.dev/inject";
/// While a ConfigMap of this name is in the operator's namespace, every run is aborted and none starts.
pub const HALT_CONFIG_MAP: &str = "mcpfault-halt";
