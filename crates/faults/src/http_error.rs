//! An HTTP error status.

use std::time::Duration;

use mcpfault_crds::faults::HttpError;
use mcpfault_protocol::record::Remark;

use crate::{ApplyResult, CallContext, Fault, FaultProperties, FaultRole, Rejection, Reply, TransportFailure};

impl Fault for HttpError {
    fn role(&self, _: &CallContext) -> Result<FaultRole, Remark> {
        Ok(FaultRole::Breaks { runs: self.after_execution.unwrap_or(false), by_status: true })
    }

    fn apply(&self, _: &CallContext, reply: &mut Reply) -> ApplyResult {
        if reply.begun {
            return Err(Remark::ReplyBegun);
        }
        // `Retry-After` takes whole seconds.
        let retry_after = self.retry_after.map(|wait| Duration::from_secs(wait.0.as_secs_f64().ceil() as u64));
        let code = self.status.unwrap_or(503);
        let challenge = if code == 401 { Some(r#"Bearer error="invalid_token""#) } else { None };
        reply.transport = Some(TransportFailure::Status(Rejection { code, retry_after, challenge }));
        Ok(())
    }

    fn properties(&self) -> FaultProperties {
        FaultProperties {
            stops_the_tool: self.after_execution != Some(true),
            works_on_handshake: true,
            needs_http: true,
            ..FaultProperties::default()
        }
    }
}
