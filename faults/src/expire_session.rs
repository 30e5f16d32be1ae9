//! 404 for the call's MCP session, until the stage ends.

use mcpfault_crds::faults::ExpireSession;
use mcpfault_protocol::record::Remark;

use super::{Fault, Fired, Reply, Role, Scene, Transport};

impl Fault for ExpireSession {
    fn role(&self, call: &Scene) -> Result<Role, Remark> {
        call.request.client.session.as_ref().map(|_| Role::Breaks { runs: false }).ok_or(Remark::NoSession)
    }

    fn apply(&self, _: &Scene, reply: &mut Reply) -> Fired {
        reply.transport = Some(Transport::ExpireSession);
        Ok(())
    }
}
