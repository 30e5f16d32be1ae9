//! What a fault may know of a call.

use mcpfault_protocol::{digest::Digest, link::ListedTool, record::Remark};
use mcpfault_wire::request::Request;
use serde_json::Value;

use super::{role::FaultRole, selection::CallSelection};

/// All that a fault may know of a call.
pub struct CallContext<'a> {
    pub request: &'a Request,
    pub selection: &'a CallSelection,
    /// The tool as its server listed it. None if no list has shown it.
    pub listed: Option<&'a ListedTool>,
    /// Whether the call is known to change nothing.
    pub only_reads: bool,
    /// Whether any list of the server's tools has been seen.
    pub tools_known: bool,
    /// The last true result of the same request and credentials, kept only for a fault that `needs_earlier_result`.
    pub earlier: Option<&'a str>,
    /// Seeds the fault's random choices.
    pub draw: Digest,
    /// The experiment's seed, which is the same for every call.
    pub seed: u64,
}

impl CallContext<'_> {
    pub(crate) fn rng(&self) -> fastrand::Rng {
        fastrand::Rng::with_seed(self.draw.0)
    }

    pub(crate) fn output_schema(&self) -> Option<Value> {
        serde_json::from_str(self.listed?.output_schema.as_ref()?).ok()
    }

    /// The role of a fault that answers with a result of its own making.
    pub(crate) fn answer_in_place(&self) -> Result<FaultRole, Remark> {
        if self.request.wants_task { Err(Remark::TaskRequested) } else { Ok(FaultRole::Answers { runs: false }) }
    }
}
