//! What is posted when a run ends. There is no I/O here.

use mcpfault_analysis::escape_mentions;
use mcpfault_crds::status::{ConditionType, Status, Verdict};
use serde_json::{Value, json};

const MAX_LINE_CHARS: usize = 600;

/// For Slack's incoming webhooks, and the many that copy them.
pub fn of(namespace: &str, name: &str, status: &Status) -> Value {
    let Status { verdict, totals, checks, .. } = status;
    let verdict = verdict.unwrap_or(Verdict::Inconclusive);
    let passed = checks.iter().filter(|check| check.result == Verdict::Passed).count();
    let why = status.condition(ConditionType::Complete).map(|complete| complete.message.clone());
    let lines = [
        format!("mcpfault: {namespace}/{name}: {verdict}"),
        why.unwrap_or_default(),
        format!(
            "checks passed {passed} of {}, calls {}, faults {}, retries {}, recovered {}, repeats {}",
            checks.len(),
            totals.calls,
            totals.faults,
            totals.retries,
            totals.recoveries().unwrap_or_else(|| "0 of 0".into()),
            totals.repeats_in_words()
        ),
        format!("For the evidence: mcpfault report -n {namespace} {name}"),
    ];
    let text = lines.map(|line| escape_line(&line)).join("\n");
    json!({"text": text, "mrkdwn": false, "link_names": false, "unfurl_links": false, "unfurl_media": false})
}

/// Shortens a line, and keeps it from making a mention or a link. Slack asks for just three characters to be escaped.
fn escape_line(line: &str) -> String {
    let mut short: String = line.chars().take(MAX_LINE_CHARS).collect();
    if short.len() < line.len() {
        short.push('…');
    }
    escape_mentions(&short).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    use mcpfault_protocol::time::Time;

    use super::*;

    #[test]
    fn a_name_from_traffic_makes_no_mention_link_or_line() {
        let mut status = Status { verdict: Some(Verdict::Failed), ..Status::default() };
        let why = "<!channel> @here <https://a.example|click>\nmcpfault: shop/day: Passed";
        status.set_condition(ConditionType::Complete, true, "Failed", why.into(), Time::default());

        let text = of("shop", "day", &status)["text"].as_str().unwrap().to_owned();

        assert!(text.starts_with("mcpfault: shop/day: Failed\n") && text.lines().count() == 4, "{text}");
        for live in ["<", "@here", "://", "a.example"] {
            assert!(!text.contains(live), "{text}");
        }
    }
}
