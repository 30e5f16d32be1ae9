//! `mcpfault tools`: lists the servers' tools.

use std::process::ExitCode;

use mcpfault_ingest::tools::ServerTools;
use mcpfault_local::secrets::hide_in_quote;
use serde_json::json;

use crate::{
    flags::ListingArguments,
    output::OutputFormat,
    terminal::{one_line, table_with_heading},
};

const MAX_DESCRIPTION_CHARS: usize = 80;

pub async fn run(servers: ListingArguments, output: OutputFormat) -> anyhow::Result<ExitCode> {
    let mut servers = servers.list().await?;
    for tool in servers.iter_mut().flat_map(|server| &mut server.tools) {
        tool.description = hide_in_quote(&tool.description).into();
    }

    let mut text = tool_table(&servers);
    let mut collisions = Vec::new();
    for (tool, owners) in mcpfault_ingest::tools::collisions(&servers) {
        let namespaced: Vec<_> = owners.iter().map(|server| format!("{server}_{tool}")).collect();
        let advice = format!(
            "{tool} is on {}, and an agent may call the wrong one. These names would settle it: {}",
            owners.join(" and "),
            namespaced.join(", ")
        );
        text += &format!("\n\n{}", one_line(&advice));
        collisions.push(json!({"tool": tool, "servers": owners, "namespaced": namespaced}));
    }
    output.show(&json!({"servers": servers, "collisions": collisions}), || text);
    Ok(ExitCode::SUCCESS)
}

fn tool_table(servers: &[ServerTools]) -> String {
    let mut rows = Vec::new();
    for server in servers {
        for tool in &server.tools {
            let writes = match tool.writes {
                Some(true) => "yes",
                Some(false) => "no",
                None => "unknown",
            };
            let first_line = tool.description.trim().lines().next().unwrap_or_default();
            let description = first_line.chars().take(MAX_DESCRIPTION_CHARS).collect();
            rows.push(vec![server.name.clone(), tool.name.clone(), writes.into(), description]);
        }
    }
    table_with_heading(&["SERVER", "TOOL", "WRITES", "DESCRIPTION"], rows)
}
