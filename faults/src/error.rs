//! A result with `isError` or, given a code, a JSON-RPC error.

use mcpfault_crds::{faults::Error, matching::Method};
use mcpfault_protocol::record::Remark;

use crate::{Fault, Fired, Reply, Role, Scene, Traits};

const INTERNAL_ERROR: i32 = -32603;

impl Fault for Error {
    fn role(&self, _: &Scene) -> Result<Role, Remark> {
        Ok(Role::Answers { runs: self.after_execution.unwrap_or(false) })
    }

    fn apply(&self, call: &Scene, reply: &mut Reply) -> Fired {
        let message = self.message.as_deref().unwrap_or("The service is temporarily unavailable");
        // Only a tool's result can carry `isError`, and a client that asked for a task expects no result yet.
        let has_result =
            call.request.method == Method::CallTool && (!call.request.wants_task || self.after_execution == Some(true));
        match self.code {
            None if has_result => reply.fail_as_tool(call.request, message),
            code => reply.fail(code.unwrap_or(INTERNAL_ERROR), message),
        }
        Ok(())
    }

    fn traits(&self) -> Traits {
        Traits { stops_the_tool: self.after_execution != Some(true), ..Traits::default() }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::testing::*;

    #[test]
    fn only_tools_get_is_error() {
        let fault = json!({"error": {"message": "down"}});
        assert_eq!(
            call().result(fault.clone(), json!({})).unwrap(),
            json!({"content": [{"type": "text", "text": "down"}], "isError": true})
        );
        let read = request("resources/read", json!({"uri": "a://b"})).message(fault, json!({})).unwrap();
        assert_eq!(read, json!({"jsonrpc": "2.0", "id": 1, "error": {"code": -32603, "message": "down"}}));
    }
}
