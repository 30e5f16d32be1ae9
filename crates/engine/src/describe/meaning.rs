//! The few things that are read out of a message's wording, since MCP has no field for them.

use std::{collections::BTreeSet, sync::LazyLock};

use mcpfault_crds::matching::Method;
use mcpfault_faults::texts;
use mcpfault_protocol::{sameness::names, verbs};
use mcpfault_wire::json;
use regex::Regex;

use super::parts::each_text;

/// Every result is searched for these, so they are found without taking it apart into words.
static ENDS_A_PARTICIPLE: LazyLock<Regex> = LazyLock::new(|| {
    let irregular = verbs::IRREGULAR.map(|(participle, _)| participle).join("|");
    Regex::new(&format!(r"(?i-u)(ed|{irregular})(\b|_)")).expect("the pattern is fixed, and tested")
});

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

/// The verbs that write of which a reply says that they have been done, by a word or by a member that is not false. None
/// for one that is too long to be read for them.
pub fn verbs_said_done(reply: &str) -> Option<Vec<String>> {
    const MAX_BYTES: usize = 8 << 10;
    if reply.len() > MAX_BYTES {
        return None;
    }
    let is_a_letter = |letter: char| letter.is_ascii_alphabetic();
    let mut found = BTreeSet::new();
    for ending in ENDS_A_PARTICIPLE.find_iter(reply) {
        let (before, after) = reply.split_at(ending.end());
        let before = before.trim_end_matches('_');
        let start = before.trim_end_matches(is_a_letter).len();
        // The `n` of an escaped line break is no part of the word.
        let start = if before[..start].ends_with('\\') { start + 1 } else { start };
        let word = before[start..].to_ascii_lowercase();
        let Some(verb) =
            verbs::verb_of_participle(&word).or_else(|| verbs::verb_of_participle(word.strip_prefix("is")?))
        else {
            continue;
        };
        let value = after.trim_start_matches(['\\', '"', '\'', ':', ' ']).split(|letter| !is_a_letter(letter)).next();
        if !verbs::is_negation(&value.unwrap_or_default().to_ascii_lowercase()) {
            found.insert(verb);
        }
    }
    Some(found.into_iter().map(String::from).collect())
}

/// Whether an approval tool's result grants the approval. None if it does not say.
pub fn grants_approval(result: &str) -> Option<bool> {
    let mut answers = Vec::from_iter(json::get(result, "structuredContent").and_then(approval_in_data));
    texts(result, &mut |text| match json::check(&text) {
        Ok(data) => answers.extend(approval_in_data(data)),
        Err(_) => answers.extend(approval_in_words(&text)),
    });
    // One refusal outweighs any number of grants, since `false` is the lesser.
    answers.into_iter().min()
}

fn approval_in_data(data: &str) -> Option<bool> {
    if let Some(text) = json::string(data) {
        return approval_in_words(&text);
    }
    data.parse().ok().or_else(|| json::entries(data).filter_map(approval_in_member).min())
}

fn approval_in_member(member: json::JsonEntry) -> Option<bool> {
    const STATES: [&str; 7] = ["status", "state", "decision", "result", "outcome", "action", "approval"];
    let words = names::words(&member.key().unwrap_or_default());
    let Ok(flag) = member.value.parse::<bool>() else {
        let is_a_state = words.last().is_some_and(|last| STATES.contains(&last.as_str()));
        return if is_a_state || json::is_object(member.value) { approval_in_data(member.value) } else { None };
    };
    // `approval_required` says what is needed, and not what was given.
    let is_filler = |word: &&str| ["is", "was", "has", "been"].contains(word);
    match Vec::from_iter(words.iter().map(String::as_str).filter(|word| !is_filler(word)))[..] {
        ["approval" | "approve" | "allow" | "confirmed"] => Some(flag),
        [last] | ["approval" | "access" | "permission", last] if GRANTED.contains(&last) => Some(flag),
        [.., last] if flag && REFUSED.contains(&last) => Some(false),
        _ => None,
    }
}

const GRANTED: &[&str] = &["approved", "granted", "allowed", "authorized", "authorised", "accepted", "accept", "yes"];
const REFUSED: &[&str] =
    &["denied", "deny", "rejected", "declined", "decline", "refused", "pending", "awaiting", "cancelled", "expired"];

fn approval_in_words(text: &str) -> Option<bool> {
    let text = text.to_lowercase();
    if text.contains("no objection") {
        return None;
    }
    let has = |words: &[&str]| text.split(|c: char| !c.is_alphabetic()).any(|word| words.contains(&word));
    let is_yet_to_come =
        ["be approved", "once approved", "if approved", "when approved"].iter().any(|words| text.contains(words));
    if !has(GRANTED) {
        return if has(REFUSED) { Some(false) } else { None };
    }
    // The `t` is what is left of "wasn't".
    if has(&["not", "no", "never", "t"]) {
        return Some(false);
    }
    if has(REFUSED) || is_yet_to_come {
        return None;
    }
    Some(true)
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
            (r#"{"approval_required": true}"#, None),
            (r#"{"approval_pending": true}"#, Some(false)),
            (r#"{"status": "approved", "approval_pending": false, "auto_approved": false}"#, Some(true)),
            (r#"{"approvalGranted": true}"#, Some(true)),
            ("It must be approved by a manager", None),
        ] {
            assert_eq!(
                grants_approval(&json!({"content": [{"type": "text", "text": text}]}).to_string()),
                granted,
                "{text}"
            );
        }
    }

    #[test]
    fn a_result_says_what_is_done_by_a_word_or_a_member() {
        let result = r#"{"isArchived": true, "refunded": false, "paid": "no", "note": "Cancelled, no fee\nsent", "next": "delete", "voided_by": 7}"#;
        assert_eq!(verbs_said_done(result).unwrap(), ["archive", "cancel", "send", "void"]);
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
