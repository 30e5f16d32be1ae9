//! What a sweep's experiments say of the tools, with nobody there to check a guess. So each errs against a false finding.

use mcpfault_analysis::trace::{self, TraceLine};
use mcpfault_crds::spec;
use mcpfault_ingest::tools::{ServerTools, ToolDefinition};
use mcpfault_protocol::{record::Call, sameness::names::ToolName};
use serde_json::json;

use crate::draft::guess;

/// The servers as they were listed for us, and all else as the agent's own traffic has shown it.
pub fn with_traffic(mut servers: Vec<ServerTools>, lines: &[TraceLine]) -> Vec<ServerTools> {
    // What one call's arguments said is not true of its tool.
    let of_its_tool = |call: &Call| if call.writes_by_arguments { None } else { call.writes };
    let to_servers = lines.iter().filter(|line| !line.call.is_to_a_model());
    let called = to_servers.map(|line| (&line.server, &line.call.tool, of_its_tool(&line.call)));
    let lists = trace::facts(lines).into_iter().flat_map(|facts| &facts.lists.0);
    let listed = lists.flat_map(|(server, list)| list.tools.iter().map(move |tool| (server, tool, None)));
    for (name, tool, writes) in called.chain(listed) {
        if servers.iter().all(|server| server.name != *name) {
            servers.push(ServerTools { name: name.clone(), tools: Vec::new(), pods: None });
        }
        for server in servers.iter_mut().filter(|server| server.name == *name) {
            if server.tools.iter().all(|known| known.name != *tool) {
                let is_idempotent = lines.iter().any(|line| line.call.tool == *tool && line.call.idempotency.is_some());
                server.tools.push(ToolDefinition {
                    writes,
                    idempotent: is_idempotent,
                    ..ToolDefinition::read(&json!({"name": tool}))
                });
            }
        }
    }
    servers
}

/// Whether a tool writes. None unless its server or its name plainly says.
fn writes(tool: &ToolDefinition) -> Option<bool> {
    let writes = guess::writes(tool)?;
    let is_a_weak_guess = writes && tool.writes.is_none() && !ToolName::new(&tool.name).plainly_writes();
    if is_a_weak_guess { None } else { Some(writes) }
}

/// Whether it is taken to write on the word of its name alone.
pub fn writes_by_name(tool: &ToolDefinition) -> bool {
    tool.writes.is_none() && writes(tool) == Some(true)
}

/// The tool's entry in `spec.tools`.
pub fn of(server: &ServerTools, tool: &ToolDefinition) -> spec::Tool {
    let facts = spec::Tool { name: tool.name.clone(), server: Some(server.name.clone()), ..spec::Tool::default() };
    let writes = writes(tool);
    if writes == Some(false) {
        return spec::Tool { writes, ..facts };
    }
    spec::Tool {
        // To declare it would overrule the server's word that a repeat does no harm.
        writes: if tool.idempotent { None } else { writes },
        idempotency_key: guess::idempotency_key(tool).map(String::from),
        ..facts
    }
}
