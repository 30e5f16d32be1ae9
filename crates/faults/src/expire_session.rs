//! 404 for the call's MCP session, until the stage ends.

use mcpfault_crds::faults::ExpireSession;
use mcpfault_protocol::record::Remark;
use mcpfault_wire::client::Client;

use crate::{ApplyResult, Ban, CallContext, Fault, FaultProperties, FaultRole, Rejection, Reply, TransportFailure};

const NOT_FOUND: Rejection = Rejection::status(404);

impl Fault for ExpireSession {
    fn role(&self, call: &CallContext) -> Result<FaultRole, Remark> {
        if call.request.client.session.is_none() {
            return Err(Remark::NoSession);
        }
        Ok(FaultRole::Breaks { runs: false, by_status: true })
    }

    fn apply(&self, _: &CallContext, reply: &mut Reply) -> ApplyResult {
        reply.transport = Some(TransportFailure::Status(NOT_FOUND));
        Ok(())
    }

    fn properties(&self) -> FaultProperties {
        FaultProperties { stops_the_tool: true, needs_http: true, ..FaultProperties::default() }
    }

    fn ban<'a>(&self, client: &'a Client) -> Option<Ban<'a>> {
        let session = client.session.as_ref()?;
        Some(Ban { subject: session.as_bytes(), rejection: NOT_FOUND, is_a_credential: false })
    }
}
