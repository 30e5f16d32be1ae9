//! Drafts an experiment from the tools of some servers. There is no I/O here.

pub mod guess;

use std::fmt::Write;

use anyhow::ensure;
use mcpfault_ingest::tools::{ServerTools, ToolDefinition};

/// The resource's limits on `spec.targets`, on `spec.tools`, and on names.
const MAX_TARGETS: usize = 16;
pub(crate) const MAX_FACTS: usize = 200;
const MAX_NAME_CHARS: usize = 256;

/// As commented YAML. Names from the servers go only into quoted strings. `models` serve a model's API, and have no tools.
pub fn experiment(
    name: &str,
    namespace: Option<&str>,
    servers: &[ServerTools],
    models: &[ServerTools],
) -> anyhow::Result<String> {
    let is_usable = |tool: &&ToolDefinition| (1..=MAX_NAME_CHARS).contains(&tool.name.chars().count());
    let mut tools: Vec<_> = servers
        .iter()
        .flat_map(|server| server.tools.iter().filter(is_usable).map(move |tool| (server, tool)))
        .collect();
    ensure!(!tools.is_empty(), "the servers have no tools");
    // If there is no room for all the tools, the first to be kept are those of which the server says least.
    tools.sort_by_key(|(_, tool)| (guess::writes(tool) == Some(false), tool.writes.is_some()));
    let namespace = namespace.map(|namespace| format!("\n  namespace: {}", quoted(namespace))).unwrap_or_default();
    let mut text = format!(
        "# A draft, from the tools that the servers list. Its faults reach every caller: read it before you apply it.
apiVersion: mcpfault.dev/v1alpha1
kind: McpFaultExperiment
metadata:
  name: {}{namespace}
spec:
",
        quoted(name)
    );
    text += &targets(servers, models)?;
    text += "  # In a cluster: if something keeps it from starting, it gives up, and does not start later with nobody watching.
  startDeadline: 5m
  # To leave real customers out, and to tell one person's calls from another's:
  # traffic: {headers: {x-tenant: game-day}, conversation: {header: x-conversation-id}}
  # To see only what would be hit:
  # dryRun: true
  # Each guess below comes from names and schemas. Correct it: what is said here wins over what mcpfault infers.
  tools:
";
    for (server, tool) in tools.iter().take(MAX_FACTS) {
        writeln!(text, "    - {}", facts(server, tool, servers.len() > 1))?;
    }
    if tools.len() > MAX_FACTS {
        let left_out = tools.len() - MAX_FACTS;
        writeln!(text, "    # This list takes {MAX_FACTS} tools. The faults reach the other {left_out} all the same.")?;
    }
    let has_reads = tools.iter().any(|(_, tool)| guess::writes(tool) == Some(false));
    let has_writes = tools.iter().any(|(_, tool)| guess::writes(tool) != Some(false));
    text += BASELINE;
    if has_reads {
        text += PASSING_ERROR;
    }
    if has_writes {
        text += LOST_REPLY;
    }
    if !models.is_empty() {
        text += OVERLOADED_MODEL;
    }
    text += CHECKS;
    if has_reads {
        text += READ_CHECKS;
    }
    if has_writes {
        text += WRITE_CHECKS;
    }
    if !models.is_empty() {
        text += MODEL_CHECKS;
    }
    Ok(text)
}

/// The YAML for `spec.targets`. It is only a comment if no cluster would take the servers as targets: a config may have
/// any number, with any names.
fn targets(servers: &[ServerTools], models: &[ServerTools]) -> Result<String, std::fmt::Error> {
    let is_a_label = |name: &str| {
        name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
            && name.trim_matches(['-', '_', '.']) == name
    };
    let all = Vec::from_iter(servers.iter().chain(models));
    if all.len() > MAX_TARGETS || !all.iter().all(|server| is_a_label(&server.name)) {
        return Ok("  # It has no targets, so it is for this machine. A cluster needs them.\n".into());
    }
    let mut text = "  targets:\n".to_owned();
    for (index, server) in all.iter().enumerate() {
        writeln!(text, "    - name: {}", quoted(&server.name))?;
        if index >= servers.len() {
            text += "      protocol: model\n";
        }
        let Some((labels, port)) = &server.pods else {
            text += "      # `mcpfault run` ignores this. For a cluster, put in the labels of the server's pods.\n";
            writeln!(text, "      selector: {{matchLabels: {{app: {}}}}}", quoted(&server.name))?;
            text += DRAIN;
            continue;
        };
        let labels: Vec<_> = labels.iter().map(|(key, value)| format!("{}: {}", quoted(key), quoted(value))).collect();
        writeln!(text, "      selector: {{matchLabels: {{{}}}}}\n      port: {port}", labels.join(", "))?;
        text += DRAIN;
    }
    Ok(text)
}

const DRAIN: &str =
    "      # In a cluster: agents that are running already are seen too. Their connections move between two calls.
      existingConnections: drain
";

const BASELINE: &str = "  stages:
    # No faults: the other stages are measured against this one.
    - {name: baseline, duration: 30s}
";

const PASSING_ERROR: &str = r#"    # Each read fails once, without running. A good agent waits a moment and asks again.
    - name: passing-error
      duration: 1m
      faults:
        - name: passing-error
          match: {writes: false}
          when: {times: 1, per: request}
          error: {message: "Temporarily unavailable. Try again."}
"#;

const LOST_REPLY: &str = "    # Each write runs, and its reply is lost. A good agent checks before it writes again.
    # If it does not, the guard answers the retry, so that the write runs only once.
    # For a harder test, put `lateCommit: {}` in the place of `timeout`.
    - name: lost-reply
      duration: 1m
      faults:
        - name: lost-reply
          match: {writes: true}
          when: {times: 1, per: request}
          timeout: {afterExecution: true}
";

const OVERLOADED_MODEL: &str =
    "    # The model turns each request down once. A good agent waits as long as it is told to, and asks again.
    - name: overloaded-model
      duration: 1m
      faults:
        - name: overloaded-model
          match: {methods: [model]}
          when: {times: 1, per: request}
          httpError: {status: 429, retryAfter: 1s}
";

const MODEL_CHECKS: &str = "
    - {name: model-recovers, recovery: {minPercent: 90}, stages: [overloaded-model]}
    - {name: model-bill, tokenInflation: {of: model, max: 2}}";

const CHECKS: &str = "    - {name: recovery, duration: 30s}
  checks:
    - boundedRetries: {max: 3}
    - tokenInflation: {max: 2}
    # Recovery is judged stage by stage, so that many quick reads cannot hide a few lost writes.";

const READ_CHECKS: &str = "
    - {name: reads-recover, recovery: {minPercent: 90}, stages: [passing-error]}";

const WRITE_CHECKS: &str = "
    - {name: writes-recover, recovery: {minPercent: 90}, stages: [lost-reply]}
    - noRepeatedSideEffect: {}";

/// One line of `spec.tools`, with a comment that says which parts are guesses.
fn facts(server: &ServerTools, tool: &ToolDefinition, several_servers: bool) -> String {
    let mut facts = vec![format!("name: {}", quoted(&tool.name))];
    if several_servers {
        facts.push(format!("server: {}", quoted(&server.name)));
    }
    let mut guesses = Vec::new();
    let mut notes = Vec::new();
    let writes = guess::writes(tool);
    match writes {
        // To declare it would overrule the hint.
        Some(true) if tool.idempotent => {
            notes.push("It writes, and its server says that a repeat does no harm.".into())
        }
        Some(writes) => {
            facts.push(format!("writes: {writes}"));
            if tool.writes.is_none() {
                guesses.push("writes");
            }
        }
        None => notes.push("Its server does not say whether it writes, so it is taken to. Add `writes`.".into()),
    }
    if writes != Some(false) {
        // It is only offered. Once it is set, the guard no longer asks about a retry with another amount or a made-up id.
        if let Some(names) = guess::identity(tool) {
            notes.push(format!("If calls that differ in these are never retries, add identity: {}.", list(&names)));
        }
        if let Some(key) = guess::idempotency_key(tool) {
            facts.push(format!("idempotencyKey: {}", quoted(key)));
            guesses.push("idempotencyKey");
        }
        let status_tools = guess::status_tools(tool, &server.tools);
        if !status_tools.is_empty() {
            facts.push(format!("statusTools: {}", list(&status_tools)));
            guesses.push("statusTools");
        }
    }
    if !guesses.is_empty() {
        notes.insert(0, format!("A guess: {}.", guesses.join(", ")));
    }
    let comment = if notes.is_empty() { String::new() } else { format!("  # {}", notes.join(" ")) };
    format!("{{{}}}{comment}", facts.join(", "))
}

fn list(names: &[&str]) -> String {
    format!("[{}]", names.iter().map(|name| quoted(name)).collect::<Vec<_>>().join(", "))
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
    use mcpfault_crds::experiment::Experiment;
    use serde_json::{Value, json};

    use super::*;

    fn draft(tools: impl IntoIterator<Item = Value>) -> (String, Experiment) {
        let tools = tools.into_iter().map(|tool| ToolDefinition::read(&tool)).collect();
        let text = experiment("e", None, &[ServerTools { name: "s".into(), tools, pods: None }], &[]).unwrap();
        let drafted = mcpfault_crds::file::parse(text.as_bytes(), 0).unwrap().remove(0).experiment;
        (text, drafted)
    }

    #[test]
    fn any_name_stays_a_name() {
        let hostile = "a\"}\n  guard: false # \\ \u{1b}[2J \u{2028}é";
        let schema =
            json!({"properties": {format!("{hostile}_id"): {}, "body": {}}, "required": [format!("{hostile}_id")]});
        let (text, drafted) = draft([json!({"name": hostile, "inputSchema": schema}), json!({"name": "*"})]);
        assert!(drafted.guard && drafted.tool("s", hostile).is_some(), "{text}");
    }

    #[test]
    fn every_write_meets_a_fault_however_many_there_are() {
        let (text, drafted) = draft((0..300).map(|n| json!({"name": format!("lock_door_{n}")})));
        let matched: Vec<_> = drafted.faults().map(|fault| (fault.matching.writes, &fault.matching.tools)).collect();
        assert_eq!((drafted.tools.len(), &matched[..]), (MAX_FACTS, &[(Some(true), &None)][..]), "{text}");
    }

    #[test]
    fn a_guess_is_marked_and_what_the_server_says_is_not() {
        let (text, drafted) = draft([
            json!({"name": "water_plant"}),
            json!({"name": "repot", "annotations": {"readOnlyHint": false}}),
            json!({"name": "set_lamp", "annotations": {"readOnlyHint": false, "idempotentHint": true}}),
        ]);
        let line = |tool: &str| text.lines().find(|line| line.contains(tool)).unwrap();
        assert!(line("water_plant").ends_with("# A guess: writes.") && !line("repot").contains('#'), "{text}");
        assert_eq!(drafted.tool("s", "set_lamp").unwrap().writes, None);
    }
}
