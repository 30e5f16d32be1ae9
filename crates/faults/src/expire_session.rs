//! 404 for the call's MCP session, until the stage ends.

use mcpfault_crds::faults::ExpireSession;
use mcpfault_protocol::record::Remark;
use mcpfault_wire::client::Client;

use crate::{Ban, Fault, Fired, Rejection, Reply, Role, Scene, Traits, Transport};

const NOT_FOUND: Rejection = Rejection::status(404);

impl Fault for ExpireSession {
    fn role(&self, call: &Scene) -> Result<Role, Remark> {
        if call.request.client.session.is_none() {
            return Err(Remark::NoSession);
        }
        Ok(Role::Breaks { runs: false, by_status: true })
    }

    fn apply(&self, _: &Scene, reply: &mut Reply) -> Fired {
        reply.transport = Some(Transport::Status(NOT_FOUND));
        Ok(())
    }

    fn traits(&self) -> Traits {
        Traits { stops_the_tool: true, needs_http: true, ..Traits::default() }
    }

    fn ban<'a>(&self, client: &'a Client) -> Option<Ban<'a>> {
        let session = client.session.as_ref()?;
        Some(Ban { subject: session.as_bytes(), rejection: NOT_FOUND, is_a_credential: false })
    }
}
