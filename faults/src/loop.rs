//! "Still working, call again", or a list whose next cursor never ends.

use mcpfault_crds::faults::Loop;
use mcpfault_protocol::record::Remark;
use mcpfault_wire::json;
use serde_json::json;

use super::{Fault, Fired, Reply, Role, Scene, content};

/// Our cursors are this, a draw, a colon and then the client's own cursor, as JSON, if it had one.
const CURSOR: &str = "mcpfault-page-";

impl Fault for Loop {
    fn role(&self, call: &Scene) -> Result<Role, Remark> {
        call.answer_in_place()
    }

    fn apply(&self, call: &Scene, reply: &mut Reply) -> Fired {
        let text =
            self.text.as_deref().unwrap_or("Still working. Call this again with the same arguments to get the result.");
        let mut result = content::invent(call, Some(text));
        if call.request.is_list() {
            result["nextCursor"] = json!(format!("{CURSOR}{:?}:{}", call.draw, call.request.arguments.as_str()));
        }
        reply.succeed(call.request, &result.to_string());
        Ok(())
    }

    fn depends_on_listing(&self) -> bool {
        true
    }
}

/// A list request that carries one of our cursors, as the client first sent it. The server must never see ours.
pub fn original_request(message: &str) -> Option<String> {
    json::update(message, "params", |params| {
        let cursor = json::string(json::get(params, "cursor")?)?;
        let (_, own) = cursor.strip_prefix(CURSOR)?.split_once(':')?;
        Some(json::check(own).map_or_else(|_| json::remove(params, "cursor"), |own| json::set(params, "cursor", own)))
    })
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
            assert_eq!(original_request(&next), Some(json!({"params": params}).to_string()));
            assert_eq!(original_request(&json!({"params": params}).to_string()), None);
        }
    }
}
