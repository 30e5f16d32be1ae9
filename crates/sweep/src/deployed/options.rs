//! What a sweep of deployed agents is asked to do.

use std::path::PathBuf;

use mcpfault_crds::{duration::GoDuration, spec::Spec};
use mcpfault_protocol::digest::{Digest, HashKey};

use crate::plan::Scope;

pub struct DeployedOptions {
    pub namespace: String,
    /// Its targets, with all that `-f` has given. Its stages are not used.
    pub spec: Spec,
    pub out: PathBuf,
    pub scope: Scope,
    /// How many requests of each agent a cell hits.
    pub hits: u32,
    /// How long it watches, and the longest that one fault is on.
    pub stage_timeout: GoDuration,
    /// The share of all calls, from 0 to 1, that it stays under.
    pub max_share: f64,
    /// These two are a `sweep.json`: the one to compare with, and the one whose failed cells are the only ones to try.
    pub baseline: Option<PathBuf>,
    pub failed: Option<PathBuf>,
    pub is_a_dry_run: bool,
}

impl DeployedOptions {
    /// A hash of all that the plan depends on. A sweep resumes only if this is the same.
    pub(super) fn fingerprint(&self) -> Digest {
        let DeployedOptions { namespace, spec, scope, hits, failed, .. } = self;
        HashKey::from_seed(0).digest(&[format!("{:?}", (namespace, spec, scope, hits, failed)).as_bytes()])
    }
}
