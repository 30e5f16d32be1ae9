//! What must hold of our own parsers for any input. `make fuzz` searches for inputs; `crates/wire/tests` replays seeded ones.

use std::collections::VecDeque;

use bytes::Bytes;
use mcpfault_crds::duration::GoDuration;
use mcpfault_protocol::link::UnreadReason;
use mcpfault_wire::{
    buffer::MemoryBudget,
    envelope::{self, Text},
    http1::{BodyParser, Framing},
    json,
    sse::{EventSplitter, StreamPiece},
};
use serde::de::IgnoredAny;
use serde_json::Value;

pub fn exercise(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    // Unchecked text may give nonsense, but no panic.
    drop((json::entries(&text).count(), json::string(&text), json::set(&text, "a", "1"), json::at_path(&text, "a.0")));
    let is_json = serde_json::from_str::<IgnoredAny>(&text).is_ok();
    match json::check(&text) {
        Ok(checked) => {
            assert!(is_json);
            json_agrees_with_serde(checked);
        }
        Err(why) => assert!(!is_json || why == UnreadReason::TooDeep),
    }
    let body = Text::from(text.to_string());
    for message in envelope::messages(&body).into_iter().flat_map(|(messages, _)| messages) {
        assert_eq!(message.params, json::get(message.text, "params"));
        drop((message.method(), message.answered_id(), message.param("name"), message.kind()));
    }
    let chunk = input.first().map_or(1, |first| usize::from(first % 16) + 1);
    let whole = events(input, input.len().max(1));
    assert_eq!(whole.0, input);
    assert_eq!(events(input, chunk), whole);
    assert_eq!(unchunked(input, chunk), unchunked(input, input.len().max(1)));
    if let Ok(duration) = serde_json::from_value::<GoDuration>(text.into()) {
        assert_eq!(serde_json::from_value(duration.to_string().into()).ok(), Some(duration));
    }
}

fn json_agrees_with_serde(text: &str) {
    let canonical = json::canonical(text);
    // serde refuses some of what JSON allows, such as half a surrogate pair, or a number past a float's range.
    let Ok(value) = serde_json::from_str::<Value>(text) else { return };
    assert!(json::check(&canonical).is_ok(), "{canonical}");
    let parsed = |text: &str| serde_json::from_str::<Value>(text).ok();
    match value {
        Value::String(wanted) => assert_eq!(json::string(text).as_deref(), Some(wanted.as_str())),
        Value::Array(mut items) => {
            assert_eq!(json::entries(text).filter_map(|entry| parsed(entry.value)).collect::<Vec<_>>(), items);
            items.push(7.into());
            assert_eq!(parsed(&json::push(text, "7")), Some(items.into()));
        }
        Value::Object(mut members) => {
            let key = members.keys().next().cloned().unwrap_or_default();
            assert_eq!(json::get(text, &key).and_then(parsed), members.remove(&key));
            assert_eq!(parsed(&json::remove(text, &key)), Some(members.clone().into()));
            members.insert(key.clone(), 7.into());
            assert_eq!(parsed(&json::set(text, &key, "7")), Some(members.into()));
        }
        _ => {}
    }
}

/// A stream's bytes put back together, and the name and data of each event in it.
fn events(stream: &[u8], chunk: usize) -> (Vec<u8>, Vec<(String, Bytes)>) {
    let (mut splitter, mut pieces) = (EventSplitter::new(&MemoryBudget::new(1 << 24, 1 << 20)), VecDeque::new());
    for chunk in stream.chunks(chunk) {
        splitter.push(chunk, &mut pieces);
    }
    let (mut bytes, mut events) = (Vec::new(), Vec::new());
    for piece in pieces {
        match piece {
            StreamPiece::Event(event) => {
                assert!(event.with_data(&Bytes::from_static(b"{}")).ends_with(b"\n"));
                events.push((event.fields().name.escape_ascii().to_string(), event.data()));
                bytes.extend(event.0);
            }
            StreamPiece::Between(more) | StreamPiece::Unread { bytes: more, .. } => bytes.extend(more),
            StreamPiece::LineFeed => bytes.push(b'\n'),
        }
    }
    bytes.extend(splitter.rest());
    (bytes, events)
}

fn unchunked(bytes: &[u8], piece: usize) -> (bool, BodyParser, Vec<u8>) {
    let (mut body, mut data) = (BodyParser::of_response(Framing::Chunked), Vec::new());
    let fits = bytes.chunks(piece).all(|piece| body.take(piece, |more| data.extend(more)).is_ok());
    (fits, body, data)
}
