//! An error in one of three forms: a result with `isError`, the same text without that flag, or a JSON-RPC error.

use mcpfault_crds::{faults::Error, matching::Method};
use mcpfault_protocol::{
    digest::Digest,
    record::{Outcome, Remark},
};
use mcpfault_wire::{envelope::INTERNAL_ERROR, model::ModelError};

use crate::{
    ApplyResult, CallContext, Fault, FaultProperties, FaultRole, ModelEffect, ModelFailure, Reply, framework::content,
};

impl Fault for Error {
    fn role(&self, call: &CallContext) -> Result<FaultRole, Remark> {
        let runs = self.after_execution.unwrap_or(false);
        if !is_flagged(self) {
            // With no flag the error is an ordinary result with a text, which not every call can be given.
            if !content::has_text(call.request.method) {
                return Err(Remark::WrongMethod);
            }
            if call.request.wants_task && !runs {
                return Err(Remark::TaskRequested);
            }
        }
        Ok(FaultRole::Answers { runs })
    }

    fn apply(&self, call: &CallContext, reply: &mut Reply) -> ApplyResult {
        let message = message_of(self);
        if !is_flagged(self) {
            reply.succeed(call.request, &content::invent(call, Some(message)).to_string());
            reply.counts_as = Some(Outcome::ToolError);
            return Ok(());
        }
        // Only a tool's result can carry `isError`, and a client that asked for a task expects no result yet.
        let has_result =
            call.request.method == Method::CallTool && (!call.request.wants_task || self.after_execution == Some(true));
        match self.code {
            None if has_result => reply.fail_as_tool(call.request, message),
            code => reply.fail(code.unwrap_or(INTERNAL_ERROR), message),
        }
        Ok(())
    }

    fn on_model(&self, _: Digest) -> Option<ModelEffect> {
        let error = ModelError { status: 500, retry_after: None, message: message_of(self).into() };
        Some(ModelEffect::Fails {
            failure: ModelFailure::Error(error),
            after_execution: self.after_execution == Some(true),
        })
    }

    fn properties(&self) -> FaultProperties {
        FaultProperties {
            stops_the_tool: self.after_execution != Some(true),
            depends_on_listing: !is_flagged(self),
            works_on_handshake: true,
            ..FaultProperties::default()
        }
    }
}

fn message_of(error: &Error) -> &str {
    error.message.as_deref().unwrap_or("The service is temporarily unavailable")
}

fn is_flagged(error: &Error) -> bool {
    error.flagged.unwrap_or(true)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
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

    #[test]
    fn with_no_flag_the_text_is_an_ordinary_result_that_fits_the_schema() {
        let settings = json!({"error": {"message": "Rate limited", "flagged": false}});
        let test_call = call().with_schema(json!({"type": "object", "required": ["note"]}));
        let wanted = json!({"content": [{"type": "text", "text": "Rate limited"}], "structuredContent": {"note": "Rate limited"}});
        assert_eq!(test_call.result(settings.clone(), json!({})), Ok(wanted));
        assert_eq!(test_call.reply(settings.clone(), json!({})).unwrap().counts_as, Some(Outcome::ToolError));
        assert_eq!(request("tools/list", json!({})).result(settings, json!({})), Err(Remark::WrongMethod));
    }
}
