//! `mcpfault tools`

use std::process::ExitCode;

use mcpfault_local::secrets::hide_in_quote;
use serde_json::json;

use crate::{
    flags::ListingArguments,
    output::OutputFormat,
    terminal::{one_line, table},
};

pub async fn run(servers: ListingArguments, output: OutputFormat) -> anyhow::Result<ExitCode> {
    let mut servers = servers.list().await?;
    for tool in servers.iter_mut().flat_map(|server| &mut server.tools) {
        tool.description = hide_in_quote(&tool.description).into();
    }
    let mut rows = vec![["SERVER", "TOOL", "WRITES", "DESCRIPTION"].map(String::from).to_vec()];
    for (server, tool) in servers.iter().flat_map(|server| server.tools.iter().map(move |tool| (server, tool))) {
        let writes = tool.writes.map_or("unknown", |writes| if writes { "yes" } else { "no" });
        let description = tool.description.trim().lines().next().unwrap_or_default().chars().take(80).collect();
        rows.push(vec![server.name.clone(), tool.name.clone(), writes.into(), description]);
    }
    let mut text = table(&rows);
    let mut collisions = Vec::new();
    for (tool, owners) in mcpfault_ingest::tools::collisions(&servers) {
        let settled: Vec<_> = owners.iter().map(|server| format!("{server}_{tool}")).collect();
        let advice = format!(
            "{tool} is on {}, and an agent may call the wrong one. These names would settle it: {}",
            owners.join(" and "),
            settled.join(", ")
        );
        text += &format!("\n\n{}", one_line(&advice));
        collisions.push(json!({"tool": tool, "servers": owners, "namespaced": settled}));
    }
    output.show(&json!({"servers": servers, "collisions": collisions}), || text);
    Ok(ExitCode::SUCCESS)
}
