//! Arguments and results as a record may store them, with `recordPayloads`.

use mcpfault_protocol::credentials;
use mcpfault_wire::json::{self, JsonEdit};

const MAX_PAYLOAD_BYTES: usize = 4096;

/// Arguments or a text as they may be stored: with no member that is named like a credential, and not too long.
pub fn redacted(text: &str) -> String {
    truncated(json::check(text).ok().and_then(redact).unwrap_or_else(|| text.into()))
}

pub fn truncated(mut text: String) -> String {
    if text.len() > MAX_PAYLOAD_BYTES {
        text = format!("{}…", &text[..text.floor_char_boundary(MAX_PAYLOAD_BYTES)]);
    }
    text
}

fn redact(data: &str) -> Option<String> {
    json::rebuild(data, |entry| match entry.key() {
        Some(key) if credentials::is_in_data(&key) => JsonEdit::Value(r#""[redacted]""#.into()),
        _ => redact(entry.value).into(),
    })
}
