//! A listed tool that the server does not have.

use mcpfault_crds::{faults::PhantomTool, matching::Method};
use mcpfault_protocol::record::Remark;
use mcpfault_wire::json;
use serde_json::json;

use crate::{ApplyResult, CallContext, CallSelection, Fault, FaultProperties, FaultRole, Reply, framework::content};

impl Fault for PhantomTool {
    fn selects(&self, _: &CallSelection, method: Method, name: &str, _: bool) -> bool {
        method == Method::ListTools || (method == Method::CallTool && name == self.name)
    }

    fn role(&self, call: &CallContext) -> Result<FaultRole, Remark> {
        match call.request.method {
            Method::ListTools => Ok(FaultRole::Adds),
            _ if call.tools_known && call.listed.is_none() => Ok(FaultRole::Answers { runs: false }),
            _ => Err(Remark::ToolExists),
        }
    }

    fn apply(&self, call: &CallContext, reply: &mut Reply) -> ApplyResult {
        if call.request.method != Method::ListTools {
            reply.fail_as_unknown(call.request);
            return Ok(());
        }
        let description = self.description.clone().unwrap_or_else(|| self.name.replace(['_', '-', '.'], " "));
        let phantom =
            json!({"name": self.name, "description": description, "inputSchema": {"type": "object", "properties": {}}});
        let mut exists = false;
        let fired = reply.edit(|result| {
            // It goes on the last page only, so that it is listed once.
            let is_last_page = json::get(result, "nextCursor").is_none_or(|cursor| cursor == "null");
            if !is_last_page {
                return None;
            }
            json::update(result, "tools", |tools| {
                exists = json::entries(tools).any(|tool| content::item_name(tool.value) == self.name);
                if exists { None } else { Some(json::push(tools, &phantom.to_string())) }
            })
        });
        if exists { Err(Remark::ToolExists) } else { fired }
    }

    fn properties(&self) -> FaultProperties {
        FaultProperties {
            stops_the_tool: true,
            edits_lists: true,
            lets_calls_succeed: true,
            ..FaultProperties::default()
        }
    }

    fn added_tool(&self) -> Option<&str> {
        Some(&self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::{super::testing::*, *};

    #[test]
    fn is_listed_once_and_never_over_a_real_tool() {
        let list = |result| request("tools/list", json!({})).result(json!({"phantomTool": {"name": "ghost"}}), result);
        assert_eq!(list(json!({"tools": [{"name": "real"}]})).unwrap()["tools"][1]["name"], "ghost");
        assert_eq!(list(json!({"tools": [], "nextCursor": ""})), Err(Remark::NothingToChange));
        assert_eq!(list(json!({"tools": [{"name": "ghost"}]})), Err(Remark::ToolExists));
        let real = call().with_schema(json!({}));
        assert_eq!(real.result(json!({"phantomTool": {"name": "tool"}}), json!({})), Err(Remark::ToolExists));
    }
}
