//! The tool is missing from lists, and unknown when called. The same goes for prompts and resources.

use mcpfault_crds::{faults::HideTool, matching::Method};
use mcpfault_protocol::record::Remark;
use mcpfault_wire::json::{self, JsonEdit};

use crate::{ApplyResult, CallContext, CallSelection, Fault, FaultProperties, FaultRole, Reply, framework::content};

impl Fault for HideTool {
    fn selects(&self, selection: &CallSelection, method: Method, _: &str, is_included: bool) -> bool {
        selection.covers_list(method) || (selection.methods.contains(&method) && is_included)
    }

    fn role(&self, call: &CallContext) -> Result<FaultRole, Remark> {
        Ok(if call.request.is_list() { FaultRole::Adds } else { FaultRole::Answers { runs: false } })
    }

    fn apply(&self, call: &CallContext, reply: &mut Reply) -> ApplyResult {
        let Some(key) = call.request.method.list_key() else {
            reply.fail_as_unknown(call.request);
            return Ok(());
        };
        let hide = |item: &json::JsonEntry| {
            let name = content::item_name(item.value);
            if call.selection.includes(&name) { JsonEdit::Drop } else { JsonEdit::Keep }
        };
        reply.edit(|result| json::update(result, key, |items| json::rebuild(items, hide)))
    }

    fn properties(&self) -> FaultProperties {
        FaultProperties { stops_the_tool: true, edits_lists: true, hides_tools: true, ..FaultProperties::default() }
    }
}
