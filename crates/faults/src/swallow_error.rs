//! An empty success in place of a real error.

use mcpfault_crds::faults::SwallowError;
use mcpfault_protocol::record::Remark;

use crate::{ApplyResult, CallContext, Fault, FaultProperties, FaultRole, Reply, framework::content};

impl Fault for SwallowError {
    fn role(&self, _: &CallContext) -> Result<FaultRole, Remark> {
        Ok(FaultRole::Edits)
    }

    fn apply(&self, call: &CallContext, reply: &mut Reply) -> ApplyResult {
        if reply.is_success() {
            return Err(Remark::NothingToChange);
        }
        reply.succeed(call.request, &content::invent(call, None).to_string());
        Ok(())
    }

    fn properties(&self) -> FaultProperties {
        FaultProperties { depends_on_listing: true, lets_calls_succeed: true, ..FaultProperties::default() }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::testing::*, *};

    #[test]
    fn only_errors_are_swallowed() {
        let result = |is_error| {
            call().result(
                json!({"swallowError": {}}),
                json!({"content": [{"type": "text", "text": "x"}], "isError": is_error}),
            )
        };
        assert_eq!((result(true), result(false)), (Ok(json!({"content": []})), Err(Remark::NothingToChange)));
    }
}
