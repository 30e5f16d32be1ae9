//! A success, though the tool never ran.

use mcpfault_crds::faults::FakeSuccess;
use mcpfault_protocol::record::Remark;

use crate::{ApplyResult, CallContext, Fault, FaultProperties, FaultRole, Reply, framework::content};

impl Fault for FakeSuccess {
    fn role(&self, call: &CallContext) -> Result<FaultRole, Remark> {
        call.answer_in_place()
    }

    fn apply(&self, call: &CallContext, reply: &mut Reply) -> ApplyResult {
        let text = self.text.as_deref().unwrap_or("Success");
        let result = content::invent(call, Some(text));
        reply.succeed(call.request, &result.to_string());
        Ok(())
    }

    fn properties(&self) -> FaultProperties {
        FaultProperties { depends_on_listing: true, ..FaultProperties::default() }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::testing::*;

    #[test]
    fn fits_the_schema_and_echoes_the_arguments() {
        let properties = json!({"order_id": {"type": "string"}, "ok": {"type": "boolean"}});
        let test_call =
            call().with_schema(json!({"type": "object", "properties": properties, "required": ["ok", "order_id"]}));
        assert_eq!(
            test_call.result(json!({"fakeSuccess": {"text": "Refunded"}}), json!({})).unwrap(),
            json!({"content": [{"type": "text", "text": "Refunded"}], "structuredContent": {"ok": true, "order_id": "A7"}})
        );
    }
}
