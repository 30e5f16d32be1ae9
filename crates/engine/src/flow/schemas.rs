//! Widens the schemas in a list of tools, whatever stage is on, for the faults of all stages.

use mcpfault_crds::matching::Method;
use mcpfault_faults::Reply;
use mcpfault_wire::json;

use crate::call::ActiveCall;

/// A list of tools with their schemas widened to fit what faults will make of their results.
pub fn widen_schemas(call: &ActiveCall, message: &str) -> Option<String> {
    let faults = &call.faults.widening;
    if faults.is_empty() {
        return None;
    }
    let widen = |tool: &json::JsonEntry| {
        let name = json::get(tool.value, "name").and_then(json::string).unwrap_or_default();
        let widened = json::update(tool.value, "outputSchema", |schema| {
            let original: serde_json::Value = serde_json::from_str(schema).ok()?;
            let mut schema = original.clone();
            for armed in faults.iter().filter(|armed| armed.selects(Method::CallTool, &name)) {
                armed.fault().widen_schema(&mut schema);
            }
            if schema == original { None } else { Some(schema.to_string()) }
        });
        widened.into()
    };
    let mut reply = Reply::new(message.into());
    reply.edit(|result| json::update(result, "tools", |tools| json::rebuild(tools, widen))).ok()?;
    Some(reply.message)
}
