//! Counts the messages in a body before it is decoded. An empty one takes two bytes there, and hundreds in memory.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

/// As in prost, which refuses a deeper body.
const MAX_DEPTH: usize = 100;

/// The messages of `opentelemetry/proto/trace/v1/trace.proto`, as far as they hold others.
#[derive(Clone, Copy)]
enum MessageType {
    Request,
    ResourceSpans,
    Resource,
    ScopeSpans,
    Scope,
    Span,
    Event,
    Link,
    KeyValue,
    KeyValues,
    Value,
    Values,
    /// It has lists of texts, each of which counts.
    Entity,
    Leaf,
}

impl MessageType {
    /// The message that a field holds, by the field's number in that file. None if it holds none that counts.
    fn type_of_field(self, field: u32) -> Option<MessageType> {
        use MessageType::*;
        Some(match (self, field) {
            (Request, 1) => ResourceSpans,
            (ResourceSpans, 1) => Resource,
            (ResourceSpans, 2) => ScopeSpans,
            (Resource, 3) => Entity,
            (ScopeSpans, 1) => Scope,
            (ScopeSpans, 2) => Span,
            (Span, 11) => Event,
            (Span, 13) => Link,
            (Resource | KeyValues, 1) | (Scope | Event, 3) | (Span, 9) | (Link, 4) => KeyValue,
            (KeyValue, 2) | (Values, 1) => Value,
            (Value, 5) => Values,
            (Value, 6) => KeyValues,
            (Entity, _) => Leaf,
            _ => return None,
        })
    }
}

/// Counts the parts of a JSON body. Brackets inside a string do not count.
pub fn objects_and_lists_in(json: &[u8]) -> usize {
    let mut count = 0;
    let mut is_in_a_string = false;
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => is_in_a_string = !is_in_a_string,
            b'{' | b'[' if !is_in_a_string => count += 1,
            _ => {}
        }
    }
    count
}

/// Counts the parts of a protobuf body. It stops at the first flaw, which decoding will name.
pub fn messages_in(request: &[u8]) -> usize {
    let mut count = 0;
    count_nested(MessageType::Request, request, 0, &mut count);
    count
}

/// None at the first flaw.
fn count_nested(message: MessageType, mut bytes: &[u8], depth: usize, count: &mut usize) -> Option<()> {
    while !bytes.is_empty() && depth <= MAX_DEPTH {
        let (field, wire_type) = decode_key(&mut bytes).ok()?;
        match message.type_of_field(field) {
            Some(inner) if wire_type == WireType::LengthDelimited => {
                let length = decode_varint(&mut bytes).ok()?.try_into().ok()?;
                let own = bytes.split_off(..length)?;
                *count += 1;
                if !matches!(inner, MessageType::Leaf) {
                    count_nested(inner, own, depth + 1, count)?;
                }
            }
            _ => skip_field(wire_type, field, &mut bytes, DecodeContext::default()).ok()?,
        }
    }
    Some(())
}
