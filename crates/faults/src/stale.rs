//! An earlier result of the same request, made with the same credentials.

use mcpfault_crds::faults::Stale;
use mcpfault_protocol::record::Remark;
use mcpfault_wire::json;

use crate::{ApplyResult, CallContext, Fault, FaultProperties, FaultRole, Reply};

impl Fault for Stale {
    fn role(&self, _: &CallContext) -> Result<FaultRole, Remark> {
        Ok(FaultRole::Edits)
    }

    fn apply(&self, call: &CallContext, reply: &mut Reply) -> ApplyResult {
        let earlier = call.earlier.ok_or(Remark::NoEarlierResult)?;
        let earlier = json::remove(earlier, "_meta");
        let fired = reply.edit(|result| {
            if json::remove(result, "_meta") == earlier {
                return None;
            }
            // `_meta` belongs to this call, so it is kept.
            match json::get(result, "_meta") {
                Some(meta) => Some(json::set(&earlier, "_meta", meta)),
                None => Some(earlier.clone()),
            }
        });
        fired.map_err(|_| Remark::NoEarlierResult)
    }

    fn properties(&self) -> FaultProperties {
        FaultProperties { needs_earlier_result: true, ..FaultProperties::default() }
    }
}
