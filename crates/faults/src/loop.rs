//! "Still working, call again", or a list whose next cursor never ends.

use mcpfault_crds::faults::Loop;
use mcpfault_protocol::record::Remark;
use serde_json::json;

use crate::{ApplyResult, CallContext, Fault, FaultProperties, FaultRole, Reply, cursor, framework::content};

impl Fault for Loop {
    fn role(&self, call: &CallContext) -> Result<FaultRole, Remark> {
        call.answer_in_place()
    }

    fn apply(&self, call: &CallContext, reply: &mut Reply) -> ApplyResult {
        let text =
            self.text.as_deref().unwrap_or("Still working. Call this again with the same arguments to get the result.");
        let mut result = content::invent(call, Some(text));
        if call.request.is_list() {
            result["nextCursor"] = json!(cursor::to_the_same_page(call));
        }
        reply.succeed(call.request, &result.to_string());
        Ok(())
    }

    fn properties(&self) -> FaultProperties {
        FaultProperties {
            depends_on_listing: true,
            gives_cursors: true,
            is_no_answer: true,
            ..FaultProperties::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{super::testing::*, *};

    #[test]
    fn our_cursor_leads_back_to_the_clients_own() {
        for params in [json!({}), json!({"cursor": ""}), json!({"cursor": "a:\"b"})] {
            let page = request("tools/list", params.clone()).result(json!({"loop": {}}), json!({})).unwrap();
            assert_eq!(page["tools"], json!([]));
            let next = json!({"params": {"cursor": page["nextCursor"]}}).to_string();
            assert_eq!(cursor::restore(&next), Some(json!({"params": params}).to_string()));
            assert_eq!(cursor::restore(&json!({"params": params}).to_string()), None);
        }
    }
}
