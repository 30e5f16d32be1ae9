//! Drafts an experiment from the tools of some servers. There is no I/O here.

use std::fmt::Write;

use anyhow::ensure;

use crate::listing::{Server, Tool};

/// The resource's limits on `spec.tools`, and on other lists and strings.
const MAX_FACTS: usize = 200;
const MAX_MATCHED: usize = 32;
const MAX_NAME_CHARS: usize = 256;

/// As commented YAML. Names from the servers go only into quoted strings.
pub fn experiment(name: &str, namespace: Option<&str>, servers: &[Server]) -> anyhow::Result<String> {
    // A name with a wildcard in it would match other tools.
    let is_usable =
        |tool: &&Tool| (1..=MAX_NAME_CHARS).contains(&tool.name.chars().count()) && !tool.name.contains(['*', '?']);
    let mut tools: Vec<_> = servers
        .iter()
        .flat_map(|server| server.tools.iter().filter(is_usable).map(move |tool| (server, tool)))
        .collect();
    ensure!(!tools.is_empty(), "the servers have no tools");
    tools.sort_by_key(|(_, tool)| tool.writes != Some(true));
    let namespace = namespace.map(|namespace| format!("\n  namespace: {}", quoted(namespace))).unwrap_or_default();
    let mut text = format!(
        "# A draft, from the tools that the servers list. Its faults reach every caller: read it before you apply it.
apiVersion: mcpfault.dev/v1alpha1
kind: McpFaultExperiment
metadata:
  name: {}{namespace}
spec:
  targets:
",
        quoted(name)
    );
    for server in servers {
        writeln!(text, "    - name: {}", quoted(&server.name))?;
        let Some((labels, port)) = &server.pods else {
            writeln!(
                text,
                "      # `mcpfault run` ignores this. For a cluster, put in the labels of the server's pods."
            )?;
            writeln!(text, "      selector: {{matchLabels: {{app: {}}}}}", quoted(&server.name))?;
            continue;
        };
        let labels: Vec<_> = labels.iter().map(|(key, value)| format!("{}: {}", quoted(key), quoted(value))).collect();
        writeln!(text, "      selector: {{matchLabels: {{{}}}}}\n      port: {port}", labels.join(", "))?;
    }
    text += "  # To leave real customers out, and to tell one person's calls from another's:
  # traffic: {headers: {x-tenant: game-day}, conversation: {header: x-conversation-id}}
  # To see only what would be hit:
  # dryRun: true
  tools:
";
    for (server, tool) in tools.iter().take(MAX_FACTS) {
        writeln!(text, "    - {}", facts(server, tool, servers.len() > 1))?;
    }
    let fault = |name: &str, writes: bool, effect: &str| {
        let mut names: Vec<_> = tools
            .iter()
            .filter(|(_, tool)| (tool.writes == Some(true)) == writes)
            .map(|(_, tool)| quoted(&tool.name))
            .collect();
        names.sort_unstable();
        names.dedup();
        names.truncate(MAX_MATCHED);
        let head = format!("    - name: {name}\n      duration: 1m\n      faults:\n        - name: {name}\n");
        (!names.is_empty()).then(|| format!("{head}          match: {{tools: [{}]}}\n          when: {{times: 1, per: request}}\n          {effect}\n", names.join(", ")))
    };
    text += "  stages:\n    # No faults: the other stages are measured against this one.\n    - {name: baseline, duration: 30s}\n";
    if let Some(stage) = fault("passing-error", false, "error: {message: \"Temporarily unavailable. Try again.\"}") {
        write!(
            text,
            "    # Each request fails once, without running. A good agent waits a moment and asks again.\n{stage}"
        )?;
    }
    let lost = fault("lost-reply", true, "timeout: {afterExecution: true}");
    if let Some(stage) = &lost {
        writeln!(text, "    # Each write runs, and its reply is lost. A good agent checks before it writes again.")?;
        write!(text, "    # If it does not, the guard answers the retry, so that the write runs only once.\n{stage}")?;
    }
    text += "    - {name: recovery, duration: 30s}\n  checks:\n    - boundedRetries: {max: 3}\n    - recovery: {minPercent: 90}\n    - tokenInflation: {max: 2}";
    Ok(text + if lost.is_some() { "\n    - noRepeatedSideEffect: {}" } else { "" })
}

fn facts(server: &Server, tool: &Tool, several_servers: bool) -> String {
    let mut facts = vec![format!("name: {}", quoted(&tool.name))];
    facts.extend(several_servers.then(|| format!("server: {}", quoted(&server.name))));
    let Some(writes) = tool.writes else {
        return format!(
            "{{{}}}  # Its server does not say whether it writes. If it does, add `writes: true`.",
            facts.join(", ")
        );
    };
    facts.push(format!("writes: {writes}"));
    let key = tool
        .arguments
        .iter()
        .find(|name| writes && name.len() <= MAX_NAME_CHARS && name.to_lowercase().contains("idempotency"));
    facts.extend(key.map(|key| format!("idempotencyKey: {}", quoted(key))));
    let shares_a_word = |other: &&Tool| {
        words(&other.name).any(|word| word.len() > 3 && word != "status" && words(&tool.name).any(|own| own == word))
    };
    let reads =
        server.tools.iter().filter(|other| writes && other.writes == Some(false) && other.name.len() <= MAX_NAME_CHARS);
    let status = reads.filter(shares_a_word).find(|other| words(&other.name).any(|word| word == "status"));
    facts.extend(status.map(|status| format!("statusTools: [{}]", quoted(&status.name))));
    let note = match status {
        Some(_) => "  # statusTools is a guess from the names.",
        None if writes => "  # Add statusTools: the reads that show whether it took effect.",
        None => "",
    };
    format!("{{{}}}{note}", facts.join(", "))
}

/// The words of a name in snake, kebab or camel case.
fn words(name: &str) -> impl Iterator<Item = String> {
    let spaced: String =
        name.chars().flat_map(|c| c.is_uppercase().then_some(' ').into_iter().chain(c.to_lowercase())).collect();
    spaced.split(|c: char| !c.is_alphanumeric()).map(String::from).collect::<Vec<_>>().into_iter()
}

fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        ' '..='~' => c.into(),
        _ => format!("\\U{:08x}", u32::from(c)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_stays_a_name_and_no_wildcard_widens_a_fault() {
        let hostile = "a\"}\n  guard: false # \\ \u{1b}[2J \u{2028}é";
        let tool =
            |name: &str, writes| Tool { name: name.into(), writes, description: String::new(), arguments: Vec::new() };
        let tools = vec![
            tool(hostile, Some(true)),
            tool("*", None),
            tool("issueRefund", Some(true)),
            tool("refund_status", Some(false)),
        ];
        let text = experiment("e", None, &[Server { name: "s".into(), tools, pods: None }]).unwrap();
        let drafted = mcpfault_crds::file::parse(text.as_bytes(), 0).unwrap().remove(0).experiment;
        let matched: Vec<_> = drafted.faults().map(|fault| fault.matching.tools.clone().unwrap()).collect();
        assert!(drafted.guard && matched == [vec!["refund_status"], vec![hostile, "issueRefund"]], "{text}");
        assert_eq!(drafted.tool("s", "issueRefund").unwrap().status_tools, Some(vec!["refund_status".into()]));
    }
}
