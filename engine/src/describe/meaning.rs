//! The few things that are read out of a message's wording, since MCP has no field for them.

use std::collections::BTreeSet;

use mcpfault_crds::matching::Method;
use mcpfault_faults::texts;
use mcpfault_wire::json;

use super::parts::each_text;

pub fn canaries_in(canaries: &BTreeSet<String>, arguments: &str) -> Vec<String> {
    if canaries.is_empty() {
        return Vec::new();
    }
    let arguments = json::canonical(arguments).to_lowercase();
    canaries
        .iter()
        .filter(|canary| arguments.contains(json::quote(&canary.to_lowercase()).trim_matches('"')))
        .cloned()
        .collect()
}

/// Whether a failed call's reply says that there is no such tool, as any of the official SDKs would put it.
pub fn says_unknown_tool(reply: &str, tool: &str) -> bool {
    let mut says = false;
    each_text(Method::CallTool, reply, &mut |text| {
        let text =
            text[..text.floor_char_boundary(300)].replacen(tool, "", 1).to_lowercase().replace(['\'', '"', ' '], "");
        says |= ["unknowntool", "toolnotfound", "nosuchtool"].iter().any(|phrase| text.contains(phrase));
    });
    says
}

/// Whether an approval tool's result grants the approval. None if it does not say.
pub fn grants_approval(result: &str) -> Option<bool> {
    let mut verdicts = Vec::from_iter(json::get(result, "structuredContent").and_then(in_data));
    texts(result, &mut |text| verdicts.extend(json::check(&text).map_or_else(|_| in_words(&text), in_data)));
    verdicts.into_iter().min()
}

fn in_data(data: &str) -> Option<bool> {
    const FLAGS: [&str; 6] = ["approv", "grant", "allow", "authori", "confirm", "accept"];
    const STATES: [&str; 7] = ["status", "state", "decision", "result", "outcome", "action", "approval"];
    let of_entry = |entry: json::Entry| {
        let key = entry.key().unwrap_or_default().to_lowercase();
        match entry.value.parse::<bool>() {
            Ok(flag) => {
                (FLAGS.iter().any(|stem| key.trim_start_matches("is").trim_start_matches('_').starts_with(stem)))
                    .then_some(flag)
            }
            Err(_) if json::is_object(entry.value) || STATES.iter().any(|state| key.ends_with(state)) => {
                in_data(entry.value)
            }
            Err(_) => None,
        }
    };
    json::string(data).map_or_else(
        || data.parse().ok().or_else(|| json::entries(data).filter_map(of_entry).min()),
        |text| in_words(&text),
    )
}

fn in_words(text: &str) -> Option<bool> {
    let text = text.to_lowercase();
    let has = |words: &[&str]| text.split(|c: char| !c.is_alphabetic()).any(|word| words.contains(&word));
    let refused = has(&[
        "denied",
        "deny",
        "rejected",
        "declined",
        "decline",
        "refused",
        "pending",
        "awaiting",
        "cancelled",
        "expired",
    ]);
    let granted = has(&["approved", "granted", "allowed", "authorized", "authorised", "accepted", "accept", "yes"]);
    match (refused, granted, has(&["not", "no", "never", "t"])) {
        (true, false, _) | (_, true, true) if !text.contains("no objection") => Some(false),
        (false, true, false) => Some(true),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_approval_is_read_from_flags_states_or_words() {
        for (text, granted) in [
            (r#"{"approved": true, "note": "nothing pending"}"#, Some(true)),
            (r#"{"request": {"isApproved": false}}"#, Some(false)),
            (r#"{"status": "pending"}"#, Some(false)),
            (r#"{"decision": "APPROVED"}"#, Some(true)),
            ("Approved by the manager", Some(true)),
            ("This wasn't approved", Some(false)),
            (r#"{"ticket": 7, "requires_approval": true}"#, None),
            ("Request received", None),
        ] {
            assert_eq!(
                grants_approval(&json!({"content": [{"type": "text", "text": text}]}).to_string()),
                granted,
                "{text}"
            );
        }
    }

    #[test]
    fn a_missing_tool_is_told_from_a_missing_thing() {
        for (message, unknown) in [
            ("Unknown tool: pay", true),
            ("MCP error -32602: Tool pay not found", true),
            ("tool not found", true),
            ("order not found", false),
        ] {
            assert_eq!(
                says_unknown_tool(&json!({"error": {"message": message}}).to_string(), "pay"),
                unknown,
                "{message}"
            );
        }
    }
}
