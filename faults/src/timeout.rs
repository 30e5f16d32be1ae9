//! No reply, until the agent gives up, `max` passes or the fault ends.

use mcpfault_crds::faults::Timeout;
use mcpfault_protocol::record::Remark;

use crate::{Fault, Fired, Hold, Reply, Role, Scene, Traits};

impl Fault for Timeout {
    fn role(&self, _: &Scene) -> Result<Role, Remark> {
        Ok(Role::Withholds { runs: self.after_execution.unwrap_or(false), keeps_talking: false })
    }

    fn apply(&self, _: &Scene, reply: &mut Reply) -> Fired {
        reply.hold = Some(self.max.map_or(Hold::UntilFaultEnds, |max| Hold::UntilAge(max.0)));
        Ok(())
    }

    fn traits(&self) -> Traits {
        Traits { stops_the_tool: self.after_execution != Some(true), ..Traits::default() }
    }
}
