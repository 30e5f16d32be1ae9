//! Tells a result that says it failed, though it has no `isError`.

use std::sync::LazyLock;

use mcpfault_crds::spec::{FailsWhen, Tool};
use mcpfault_wire::{envelope::quoted_texts, json};
use regex::Regex;

/// An error is short. Of a longer text only the opening is read, unless `failsWhen` says what to look for.
const MAX_GUESSED_BYTES: usize = 8 << 10;
const OPENING_BYTES: usize = 64;

const ERROR_WORDS: &[&str] = &["error", "traceback", "fehler", "erreur", "errore", "erro", "ошибка"];
const ERROR_OPENINGS: &[&str] = &[
    "failed to ",
    "failed:",
    "unable to ",
    "エラー",
    "错误",
    "exception:",
    "exception in ",
    "mcp error",
    "error rate limit",
];
/// "Error rate: 0.2%" is an answer.
const ERROR_TOPICS: &[&str] =
    &["rate", "rates", "budget", "budgets", "log", "logs", "count", "handling", "report", "summary", "codes"];

const EMPTY_VALUES: &[&str] = &["null", "false", "0", r#""""#, r#""none""#, "[]", "{}"];
const ERROR_MEMBERS: &[&str] = &["errors", "message", "code", "status", "extensions"];
const NOT_FOUND_PHRASES: &[&str] = &["not found", "no such", "does not exist", "doesn't exist", " has no "];
/// If one of these is "not found", the tool is out of order. That says nothing of the thing that was asked about.
const PARTS_OF_THE_TOOL: &[&str] =
    &["tool", "method", "host", "route", "page", "service", "upstream", "table", "module", "command"];

/// Data that says it failed has one of these somewhere.
static SIGNS_OF_FAILURE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("rror|RROR|false|[Ff]ail|FAIL").expect("the pattern is fixed, and tested"));

/// `result` is that of a `tools/call`. To a tool that only reads, `"status": "failed"` may be the very answer.
pub fn says_it_failed(result: &str, tool_spec: Option<&Tool>, only_reads: bool) -> bool {
    let mut texts = Vec::new();
    quoted_texts(result, &mut |text| texts.push(text));
    if let Some(rules) = tool_spec.and_then(|tool_spec| tool_spec.fails_when.as_ref()) {
        return rules.iter().any(|rule| meets(rule, result, &texts));
    }
    if texts.first().is_some_and(|text| text_says_it_failed(text, only_reads)) {
        return true;
    }
    if result.len() > 2 * MAX_GUESSED_BYTES {
        return false;
    }
    json::get(result, "structuredContent").is_some_and(|data| data_says_it_failed(data, only_reads))
}

/// Whether it is only by its words that a result of this tool is taken to have failed.
pub fn is_a_guess(tool_spec: Option<&Tool>) -> bool {
    tool_spec.is_none_or(|tool_spec| tool_spec.fails_when.is_none())
}

/// Whether a message could have such a result at all. It is cheap, and saves parsing most replies again.
pub fn may_say_it_failed(message: &str, only_text: Option<&str>, tool_spec: Option<&Tool>) -> bool {
    let Some(text) = only_text else { return true };
    if !is_a_guess(tool_spec) {
        return true;
    }
    if !text.starts_with("\"{") && !text.starts_with("\"[{") && opens_with_an_error(&opening(text)) {
        return true;
    }
    let is_short_data = text.starts_with("\"{") && text.len() <= MAX_GUESSED_BYTES;
    let is_long_error = text.starts_with("\"{") && !is_short_data && opens_with_a_failure_member(text);
    let has_data = is_short_data || (message.len() <= 2 * MAX_GUESSED_BYTES && message.contains("structuredContent"));
    is_long_error || (has_data && SIGNS_OF_FAILURE.is_match(message))
}

fn meets(rule: &FailsWhen, result: &str, quoted: &[&str]) -> bool {
    let texts = || quoted.iter().filter_map(|text| json::string(text));
    let structured = json::get(result, "structuredContent");
    if let Some(wanted) = &rule.contains {
        let has_it = |text: &str| text.to_lowercase().contains(&wanted.to_lowercase());
        return texts().any(|text| has_it(&text)) || structured.is_some_and(has_it);
    }
    let has_the_value = |data: &str| {
        let path = rule.path.as_deref().unwrap_or_default();
        let Some(value) = json::at_path(data, path) else { return false };
        match &rule.equals {
            Some(wanted) => json::canonical(value) == json::canonical(&wanted.to_string()),
            None => value != "null" && value != "false",
        }
    };
    structured.is_some_and(has_the_value) || texts().any(|text| json::check(&text).is_ok_and(has_the_value))
}

/// The start of a JSON string, in lower case.
fn opening(quoted: &str) -> String {
    let start = &quoted[..quoted.floor_char_boundary(OPENING_BYTES)];
    // The cut may fall inside an escape, which is then left out.
    let ends = (1..=start.len()).rev().filter(|end| start.is_char_boundary(*end)).take(8);
    let mut readings = ends.filter_map(|end| serde_json::from_str::<String>(&format!("{}\"", &start[..end])).ok());
    readings.next().unwrap_or_default().to_lowercase()
}

fn text_says_it_failed(quoted: &str, only_reads: bool) -> bool {
    if opens_with_an_error(&opening(quoted)) {
        return true;
    }
    let is_worth_reading = quoted.len() <= MAX_GUESSED_BYTES || opens_with_a_failure_member(quoted);
    if !is_worth_reading {
        return false;
    }
    let text = json::string(quoted).unwrap_or_default();
    json::check(&text).is_ok_and(|data| data_says_it_failed(data, only_reads))
}

/// Whether JSON opens with a member that marks a failure. A long error has that before its stack trace.
fn opens_with_a_failure_member(quoted: &str) -> bool {
    let opening = opening(quoted).replace(char::is_whitespace, "");
    [r#""ok":false"#, r#""success":false"#, r#"{"error":"#].iter().any(|sign| opening.contains(sign))
}

fn opens_with_an_error(opening: &str) -> bool {
    if opening.starts_with(['{', '"']) || opening.starts_with("[{") || opening.starts_with("[\"") {
        return false;
    }
    let opening = opening.trim_start_matches(|letter: char| !letter.is_alphanumeric());
    let (word, rest) = opening.split_at(opening.find(|letter: char| !letter.is_alphabetic()).unwrap_or(opening.len()));
    let next_word = rest.strip_prefix(' ').and_then(|rest| rest.split(|letter: char| !letter.is_alphabetic()).next());
    let is_a_topic = next_word.is_some_and(|next| ERROR_TOPICS.contains(&next)) || rest.starts_with(['_', '-']);
    (ERROR_WORDS.contains(&word) && !is_a_topic) || ERROR_OPENINGS.iter().any(|known| opening.starts_with(known))
}

fn data_says_it_failed(data: &str, only_reads: bool) -> bool {
    if !json::is_object(data) {
        return false;
    }
    let members: Vec<_> = json::entries(data).filter_map(|entry| Some((entry.key()?, entry.value))).collect();
    let member = |name: &str| members.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| *value);
    let flag = ["ok", "success", "succeeded"].into_iter().find_map(member);
    if let Some(flag) = flag.and_then(|flag| flag.trim_matches('"').parse::<bool>().ok()) {
        return !flag;
    }
    let is_set = |value: &str| !EMPTY_VALUES.contains(&json::canonical(value).as_str());
    // Beside anything that was done, a list of errors is a partial success.
    let has_only_errors = || members.iter().all(|(key, value)| ERROR_MEMBERS.contains(&&**key) || !is_set(value));
    let error = member("error");
    let has_errors =
        member("errors").is_some_and(|errors| json::is_array(errors) && is_set(errors) && has_only_errors());
    let status = member("status").and_then(json::string).unwrap_or_default().to_lowercase();
    // A write that returns what it made may have made something whose status is "failure".
    let is_its_own_status = !only_reads && member("id").is_none();
    let has_failed = status == "error" || (is_its_own_status && ["failed", "failure"].contains(&status.as_str()));
    // A read that reports on a failed job, with that job's error, has itself gone well.
    let is_a_report = only_reads && !status.is_empty() && !has_failed;
    has_failed || ((error.is_some_and(is_set) || has_errors) && !is_a_report)
}

/// Whether an error says that the thing asked about does not exist.
pub fn says_not_found(message: &str) -> bool {
    let text = message[..message.floor_char_boundary(MAX_GUESSED_BYTES)].to_lowercase().replace('_', " ");
    let is_about_the_tool = PARTS_OF_THE_TOOL
        .iter()
        .any(|what| text.contains(&format!("{what} not found")) || text.contains(&format!("no such {what}")));
    let is_of_being_there =
        |word: &str| ["found", "exist", "record", "match"].iter().any(|stem| word.starts_with(stem));
    let has_no_such = text.find("no ").is_some_and(|at| text[at..].split(' ').take(5).any(is_of_being_there));
    let says_missing = has_no_such || NOT_FOUND_PHRASES.iter().any(|phrase| text.contains(phrase));
    says_missing && !is_about_the_tool
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn fails(text: &str, tool_spec: Option<&Tool>, only_reads: bool) -> bool {
        let result = json!({"content": [{"type": "text", "text": text}]}).to_string();
        let says_so = says_it_failed(&result, tool_spec, only_reads);
        assert!(!says_so || may_say_it_failed(&result, Some(&json::quote(text)), tool_spec), "{text}");
        says_so
    }

    #[test]
    fn a_result_is_read_for_what_it_says_of_itself() {
        let long = format!("Error: {}", "é\"".repeat(20_000));
        for (text, as_a_write, as_a_read) in [
            (r#"{"ok": false}"#, true, true),
            (r#"{"success": false, "message": "no"}"#, true, true),
            (r#"{"error": {"code": 7}}"#, true, true),
            (r#"{"errors": [{"message": "no"}], "data": null}"#, true, true),
            (r#"{"status": "failed", "error": "disk full"}"#, true, false),
            (r#"{"ok": true, "error": "none"}"#, false, false),
            (r#"{"error": null, "errors": 3}"#, false, false),
            (r#"{"items": [{"ok": false}]}"#, false, false),
            ("Error: the ledger is locked", true, true),
            ("❌ Failed to reach the bank", true, true),
            ("Fehler beim Buchen", true, true),
            ("エラーが発生しました", true, true),
            (&long, true, true),
            ("Error rate is 0.2%", false, false),
            ("Error rate limit exceeded", true, true),
            ("MCP error -32603: down", true, true),
            (r#"{"Success": "false"}"#, true, true),
            (&format!(r#"{{"ok": false, "trace": "{}"}}"#, "x".repeat(20_000)), true, true),
            (r#"{"sent": 9, "errors": ["one bounced"]}"#, false, false),
            (r#"{"id": 9, "status": "failure"}"#, false, false),
            ("Exception added for 5 April", false, false),
            ("Errors found: none", false, false),
            ("There was no error", false, false),
            ("", false, false),
        ] {
            assert_eq!([fails(text, None, false), fails(text, None, true)], [as_a_write, as_a_read], "{text:.60}");
        }
    }

    #[test]
    fn fails_when_replaces_the_guess() {
        let rules = json!([{"path": "result.code", "equals": 51}, {"contains": "out of stock"}, {"path": "fault"}]);
        let tool_spec = Tool { fails_when: serde_json::from_value(rules).unwrap(), ..Tool::default() };
        for (text, wanted) in [
            (r#"{"result": {"code": 51.0}}"#, true),
            (r#"{"result": {"code": 0}, "fault": null}"#, false),
            (r#"{"fault": "x"}"#, true),
            ("Sorry, Out of Stock.", true),
            ("Error: as the log put it", false),
        ] {
            assert_eq!(fails(text, Some(&tool_spec), false), wanted, "{text}");
        }
    }

    #[test]
    fn a_missing_thing_is_an_answer_and_an_outage_is_not() {
        for text in [
            "Error: payout not found",
            r#"{"error": "not_found"}"#,
            "No payout was found",
            "No payout exists",
            "P-1 has no payout",
        ] {
            assert!(says_not_found(text), "{text}");
        }
        for text in ["Error: upstream timed out", "Method not found", "dial tcp: no such host", "404 page not found"] {
            assert!(!says_not_found(text), "{text}");
        }
    }
}
