//! One reply, though the server got the call several times.

use mcpfault_crds::faults::Duplicate;
use mcpfault_protocol::record::Remark;

use crate::{ApplyResult, CallContext, Fault, FaultProperties, FaultRole, Reply};

impl Fault for Duplicate {
    fn role(&self, _: &CallContext) -> Result<FaultRole, Remark> {
        Ok(FaultRole::Adds)
    }

    fn apply(&self, _: &CallContext, reply: &mut Reply) -> ApplyResult {
        reply.copies += self.copies.unwrap_or(2).saturating_sub(1);
        Ok(())
    }

    fn properties(&self) -> FaultProperties {
        FaultProperties { lets_calls_succeed: true, ..FaultProperties::default() }
    }
}
