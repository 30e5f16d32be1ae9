//! Writes an answer again so that it ends at a cut. All that comes before the cut keeps its bytes.

use bytes::Bytes;

use super::{
    cut::{Cut, Cutter},
    format::ModelFormat,
};
use crate::{json, outline::Outline, sse::SseEvent};

/// For an answer that is no stream. None if it is not JSON.
pub fn cut_body(format: &dyn ModelFormat, body: &[u8], cut: &Cut, is_flagged: bool) -> Option<String> {
    let outline = Outline::of(str::from_utf8(body).ok()?).ok()?;
    let mut cutter = Cutter::at_limit(cut, is_flagged);
    let root = outline.root();
    if !root.is_array() {
        return format.cut(root, &mut cutter);
    }
    let events = Vec::from_iter(root.items().filter_map(|event| format.cut(event, &mut cutter)));
    Some(format!("[{}]", events.join(",")))
}

/// `events` are the rest of a stream, from no later than its first call.
pub fn cut_stream(format: &dyn ModelFormat, events: &[SseEvent], cut: &Cut, is_flagged: bool) -> Vec<Bytes> {
    let mut cutter = Cutter::at_limit(cut, is_flagged);
    events.iter().filter_map(|event| cut_event(format, event, &mut cutter)).collect()
}

/// Like `cut_stream`, but nothing follows the cut.
pub fn broken_stream(format: &dyn ModelFormat, events: &[SseEvent], cut: &Cut) -> Vec<Bytes> {
    let mut cutter = Cutter::at_break(cut);
    let mut kept = Vec::new();
    for event in events {
        if cutter.is_spent() {
            break;
        }
        kept.extend(cut_event(format, event, &mut cutter));
    }
    kept
}

fn cut_event(format: &dyn ModelFormat, event: &SseEvent, cutter: &mut Cutter) -> Option<Bytes> {
    let data = event.data();
    let Ok(outline) = Outline::of(str::from_utf8(&data).unwrap_or_default()) else { return Some(event.whole()) };
    let original = outline.root();
    let edited = format.cut(original, cutter)?;
    if edited == original.json() {
        return Some(event.whole());
    }
    // An event is named after its `type`.
    let kind = json::get(&edited, "type").filter(|kind| *kind != original.get("type").json());
    match kind.and_then(json::string) {
        Some(kind) => Some(SseEvent(format!("event: {kind}\ndata:\n\n").into()).with_data(&edited.into())),
        None => Some(event.with_data(&edited.into())),
    }
}
