//! An HTTP error status.

use mcpfault_crds::faults::HttpError;
use mcpfault_protocol::record::Remark;

use super::{Fault, Fired, Reply, Role, Scene, Transport};

impl Fault for HttpError {
    fn role(&self, _: &Scene) -> Result<Role, Remark> {
        Ok(Role::Breaks { runs: self.after_execution.unwrap_or(false) })
    }

    fn apply(&self, _: &Scene, reply: &mut Reply) -> Fired {
        if reply.begun {
            return Err(Remark::ReplyBegun);
        }
        let retry_after =
            self.retry_after.map(|wait| std::time::Duration::from_secs(wait.0.as_secs_f64().ceil() as u64));
        reply.transport = Some(Transport::Status { code: self.status.unwrap_or(503), retry_after });
        Ok(())
    }
}
