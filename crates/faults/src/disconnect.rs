//! A cut connection. On HTTP/2 only the call's own stream is cut, since others share the connection.

use mcpfault_crds::faults::Disconnect;
use mcpfault_protocol::{digest::Digest, record::Remark};

use crate::{
    ApplyResult, CallContext, Fault, FaultProperties, FaultRole, ModelEffect, ModelFailure, Reply, TransportFailure,
};

impl Fault for Disconnect {
    fn role(&self, _: &CallContext) -> Result<FaultRole, Remark> {
        Ok(FaultRole::Breaks { runs: self.after_execution.unwrap_or(false), by_status: false })
    }

    fn apply(&self, _: &CallContext, reply: &mut Reply) -> ApplyResult {
        reply.transport = Some(TransportFailure::Cut);
        Ok(())
    }

    fn on_model(&self, _: Digest) -> Option<ModelEffect> {
        Some(ModelEffect::Fails {
            failure: ModelFailure::Disconnect,
            after_execution: self.after_execution == Some(true),
        })
    }

    fn properties(&self) -> FaultProperties {
        FaultProperties {
            stops_the_tool: self.after_execution != Some(true),
            works_on_handshake: true,
            ..FaultProperties::default()
        }
    }
}
