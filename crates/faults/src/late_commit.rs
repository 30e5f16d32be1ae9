//! A timeout error at once, though the write reaches the server later. The engine sends it.

use std::time::Duration;

use mcpfault_crds::{faults::LateCommit, matching::Method};
use mcpfault_protocol::record::Remark;

use crate::{ApplyResult, CallContext, Fault, FaultRole, Reply};

const DEFAULT_AFTER: Duration = Duration::from_secs(5);

impl Fault for LateCommit {
    fn role(&self, call: &CallContext) -> Result<FaultRole, Remark> {
        if call.request.method != Method::CallTool {
            Err(Remark::WrongMethod)
        } else if call.only_reads {
            Err(Remark::OnlyReads)
        } else if call.request.wants_task {
            Err(Remark::TaskRequested)
        } else if call.request.client.is_legacy {
            Err(Remark::LegacyTransport)
        } else {
            Ok(FaultRole::Defers { after: self.after.map_or(DEFAULT_AFTER, |after| after.0) })
        }
    }

    fn apply(&self, call: &CallContext, reply: &mut Reply) -> ApplyResult {
        reply.fail_as_tool(call.request, "The request timed out");
        Ok(())
    }
}
