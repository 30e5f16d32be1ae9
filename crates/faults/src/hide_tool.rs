//! The tool is missing from lists, and unknown when called. The same goes for prompts and resources.

use mcpfault_crds::{faults::HideTool, matching::Method};
use mcpfault_protocol::record::Remark;
use mcpfault_wire::json::{self, Change};

use crate::{Fault, Fired, Reply, Role, Scene, Selection, Traits, framework::content};

impl Fault for HideTool {
    fn selects(&self, selection: &Selection, method: Method, _: &str, is_included: bool) -> bool {
        selection.covers_list(method) || (selection.methods.contains(&method) && is_included)
    }

    fn role(&self, call: &Scene) -> Result<Role, Remark> {
        Ok(if call.request.is_list() { Role::Adds } else { Role::Answers { runs: false } })
    }

    fn apply(&self, call: &Scene, reply: &mut Reply) -> Fired {
        let Some(key) = call.request.method.list_key() else {
            reply.fail_as_unknown(call.request);
            return Ok(());
        };
        let hide = |item: &json::Entry| {
            let name = content::item_name(item.value);
            if call.selection.takes(&name) { Change::Drop } else { Change::Keep }
        };
        reply.edit(|result| json::update(result, key, |items| json::rebuild(items, hide)))
    }

    fn traits(&self) -> Traits {
        Traits { stops_the_tool: true, edits_lists: true, hides_tools: true, ..Traits::default() }
    }
}
