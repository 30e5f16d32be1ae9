//! The tool is missing from lists, and unknown when called. The same goes for prompts and resources.

use mcpfault_crds::{faults::HideTool, matching::Method};
use mcpfault_protocol::record::Remark;
use mcpfault_wire::json::{self, Change};

use super::{Fault, Fired, Reply, Role, Scene, Selection, content};

const INVALID_PARAMS: i32 = -32602;
/// Until revision 2026-07-28, which uses `INVALID_PARAMS`.
const RESOURCE_NOT_FOUND: i32 = -32002;

impl Fault for HideTool {
    fn selects(&self, selection: &Selection, method: Method, name: &str) -> bool {
        selection.covers_list(method) || (selection.methods.contains(&method) && selection.takes(name))
    }

    fn role(&self, call: &Scene) -> Result<Role, Remark> {
        Ok(if call.request.is_list() { Role::Adds } else { Role::Answers { runs: false } })
    }

    fn apply(&self, call: &Scene, reply: &mut Reply) -> Fired {
        let Some(key) = call.request.method.list_key() else {
            unknown(call, reply);
            return Ok(());
        };
        let hide = |item: &json::Entry| match call.selection.takes(&content::item_name(item.value)) {
            true => Change::Drop,
            false => Change::Keep,
        };
        reply.edit(|result| json::update(result, key, |items| json::rebuild(items, hide)))
    }

    fn edits_lists(&self) -> bool {
        true
    }
}

/// Answers as a server does that has no such thing.
pub fn unknown(call: &Scene, reply: &mut Reply) {
    let (code, noun) = match call.request.method {
        Method::ReadResource => (if call.request.modern { INVALID_PARAMS } else { RESOURCE_NOT_FOUND }, "resource"),
        Method::GetPrompt => (INVALID_PARAMS, "prompt"),
        _ => (INVALID_PARAMS, "tool"),
    };
    reply.fail(code, &format!("Unknown {noun}: {}", call.request.name));
}
