//! The labels and annotations by which a sweep marks its experiments, for itself and for the operator.

use kube::ResourceExt;
use mcpfault_crds::spec::McpFaultExperiment;
use serde::{Deserialize, Serialize};

/// Its value tells one sweep from another.
pub const SWEEP_LABEL: &str = "mcpfault.dev/sweep";
/// Its value is the same for the experiments of any two sweeps that try one fault on one tool.
pub const TRIAL_LABEL: &str = "mcpfault.dev/sweep-trial";
/// Has a run's records say which field of a result had each value, so that a sweep can choose fields to withhold.
pub const NAMES_VALUES_ANNOTATION: &str = "mcpfault.dev/names-values";
/// The cells that an experiment has decided, as a JSON list of [`GridCell`]. The operator serves them as metrics.
pub const CELLS_ANNOTATION: &str = "mcpfault.dev/sweep-cells";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GridCell {
    pub agent: String,
    pub server: String,
    pub tool: String,
    pub fault: String,
    pub result: GridResult,
}

/// The numbers are the metric's values, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum GridResult {
    Passed = 0,
    Unfinished = 1,
    Inconclusive = 2,
    Failed = 3,
}

/// Empty for an experiment that is no sweep's, or whose annotation cannot be read.
pub fn cells_of(experiment: &McpFaultExperiment) -> Vec<GridCell> {
    let text = experiment.annotations().get(CELLS_ANNOTATION);
    text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}
