//! A cut connection. On HTTP/2 only the call's own stream is cut, since others share the connection.

use mcpfault_crds::faults::Disconnect;
use mcpfault_protocol::record::Remark;

use crate::{Fault, Fired, Reply, Role, Scene, Traits, Transport};

impl Fault for Disconnect {
    fn role(&self, _: &Scene) -> Result<Role, Remark> {
        Ok(Role::Breaks { runs: self.after_execution.unwrap_or(false), by_status: false })
    }

    fn apply(&self, _: &Scene, reply: &mut Reply) -> Fired {
        reply.transport = Some(Transport::Cut);
        Ok(())
    }

    fn traits(&self) -> Traits {
        Traits { stops_the_tool: self.after_execution != Some(true), works_on_handshake: true, ..Traits::default() }
    }
}
