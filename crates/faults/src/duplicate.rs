//! One reply, though the server got the call several times.

use mcpfault_crds::faults::Duplicate;
use mcpfault_protocol::record::Remark;

use crate::{Fault, Fired, Reply, Role, Scene, Traits};

impl Fault for Duplicate {
    fn role(&self, _: &Scene) -> Result<Role, Remark> {
        Ok(Role::Adds)
    }

    fn apply(&self, _: &Scene, reply: &mut Reply) -> Fired {
        reply.copies += self.copies.unwrap_or(2).saturating_sub(1);
        Ok(())
    }

    fn traits(&self) -> Traits {
        Traits { lets_calls_succeed: true, ..Traits::default() }
    }
}
