//! Estimates the tokens of what a result holds besides text. Models price these each in their own way.

use mcpfault_wire::json;

/// What OpenAI's GPT-4o charges for a square image at full detail. Other models charge from about 250 to 1,600.
const TOKENS_PER_IMAGE: u32 = 765;
/// Gemini's 32 tokens a second, for sound at 128 kbit/s.
const AUDIO_BYTES_PER_TOKEN: usize = 500;
/// As for text of which nothing is known.
const OTHER_BYTES_PER_TOKEN: f64 = 3.5;

/// For the images, sounds, binary resources and links in a result.
pub fn tokens(result: &str) -> u32 {
    let lists = json::pick(result, ["content", "contents", "messages"]);
    let items = lists.into_iter().flatten().flat_map(json::entries);
    items.map(|item| of_item(item.value)).fold(0, u32::saturating_add)
}

fn of_item(item: &str) -> u32 {
    let [kind, media, data, blob, resource, content] =
        json::pick(item, ["type", "mimeType", "data", "blob", "resource", "content"]);
    if let Some(inner) = resource.or(content) {
        return of_item(inner);
    }
    let as_text = |bytes: usize| (bytes as f64 / OTHER_BYTES_PER_TOKEN).ceil() as u32;
    let Some(base64) = data.or(blob) else {
        return if kind == Some("\"resource_link\"") { as_text(item.len()) } else { 0 };
    };
    let bytes = base64.len() * 3 / 4;
    match media.and_then(json::string).unwrap_or_default().split('/').next() {
        Some("image") => TOKENS_PER_IMAGE,
        Some("audio") => bytes.div_ceil(AUDIO_BYTES_PER_TOKEN) as u32,
        _ => as_text(bytes),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn each_kind_of_content_costs_something() {
        let data = "AAAA".repeat(3500);
        for (item, wanted) in [
            (json!({"type": "text", "text": "counted elsewhere"}), 0),
            (json!({"type": "image", "mimeType": "image/png", "data": data}), 765),
            (json!({"type": "audio", "mimeType": "audio/wav", "data": data}), 22),
            (json!({"type": "resource", "resource": {"uri": "a://b", "blob": data}}), 3001),
            (json!({"type": "resource_link", "uri": "a://b", "name": "b"}), 14),
        ] {
            assert_eq!(super::tokens(&json!({"content": [item]}).to_string()), wanted, "{:.60}", item.to_string());
        }
    }
}
