//! Splits a stream of server-sent events into pieces that, put back together, are the stream byte for byte.

use std::{collections::VecDeque, sync::Arc};

use bytes::Bytes;

use super::buffer::{Buffer, MemoryBudget};

const BOM: &[u8] = b"\xef\xbb\xbf";

#[derive(Debug)]
pub enum StreamPiece {
    Event(SseEvent),
    /// A comment or blank line between events.
    Between(Bytes),
    /// The line feed of a CRLF whose carriage return ended the piece before. Clients act on that CR, so we do too.
    LineFeed,
    /// Part of an event too large to hold. `first` marks its start.
    Unread {
        bytes: Bytes,
        first: bool,
    },
}

/// One whole event, with the blank line that ends it.
#[derive(Clone, Debug)]
pub struct SseEvent(pub Bytes);

pub struct EventFields<'a> {
    pub name: &'a [u8],
    /// Whether a client can resume the stream from here.
    pub has_id: bool,
    pub data: Bytes,
}

pub struct EventSplitter {
    /// The bytes of the piece that is being read.
    pending: Buffer,
    line: PartialLine,
    /// Whether the last chunk ended in a carriage return, whose line feed may open the next.
    after_cr: bool,
    /// Whether the piece has a line that is not a comment, which makes it an event.
    has_fields: bool,
    /// Whether the piece is too large to hold, and is being passed on as it comes.
    overflowed: bool,
    /// Whether this is the stream's first line, which may open with a byte order mark.
    at_start: bool,
}

/// As much of the current line as it takes to tell a blank line, a comment and a field apart.
#[derive(Default)]
struct PartialLine {
    length: usize,
    /// There is room for a byte order mark and one byte more.
    start: [u8; 4],
}

/// The kind of piece that a line completes.
enum CompletedPiece {
    Event,
    Between,
}

impl EventSplitter {
    pub fn new(budget: &Arc<MemoryBudget>) -> EventSplitter {
        EventSplitter {
            pending: budget.buffer(),
            line: PartialLine::default(),
            after_cr: false,
            has_fields: false,
            overflowed: false,
            at_start: true,
        }
    }

    pub fn push(&mut self, mut chunk: &[u8], pieces: &mut VecDeque<StreamPiece>) {
        // `chunk[..at]` belongs to the piece being read.
        let mut at = 0;
        if !chunk.is_empty() && std::mem::take(&mut self.after_cr) && chunk[0] == b'\n' {
            if self.has_fields {
                at = 1;
            } else {
                chunk = &chunk[1..];
                pieces.push_back(StreamPiece::LineFeed);
            }
        }
        while at < chunk.len() {
            let rest = &chunk[at..];
            let Some(length) = memchr::memchr2(b'\r', b'\n', rest) else {
                self.extend_line(rest);
                break;
            };
            self.extend_line(&rest[..length]);
            at += length + 1;
            if chunk[at - 1] == b'\r' {
                self.after_cr = at == chunk.len();
                if chunk.get(at) == Some(&b'\n') {
                    at += 1;
                }
            }
            let Some(completed) = self.end_line() else { continue };
            self.hold(&chunk[..at], pieces);
            chunk = &chunk[at..];
            at = 0;
            if self.overflowed {
                // The piece has gone out already, in parts.
                self.overflowed = false;
                continue;
            }
            let bytes = self.pending.take();
            pieces.push_back(match completed {
                CompletedPiece::Event => StreamPiece::Event(SseEvent(bytes)),
                CompletedPiece::Between => StreamPiece::Between(bytes),
            });
        }
        self.hold(chunk, pieces);
    }

    /// What is left when the stream ends in the middle of an event.
    pub fn rest(&mut self) -> Bytes {
        self.pending.take()
    }

    /// Whether another event could go out now without landing inside this stream's own.
    pub fn between_events(&self) -> bool {
        !self.overflowed
    }

    pub fn holds_bytes(&self) -> bool {
        !self.pending.as_ref().is_empty()
    }

    fn extend_line(&mut self, bytes: &[u8]) {
        let PartialLine { length, start } = &mut self.line;
        for (slot, byte) in start.iter_mut().skip(*length).zip(bytes) {
            *slot = *byte;
        }
        *length += bytes.len();
    }

    /// None if the line leaves its piece unfinished.
    fn end_line(&mut self) -> Option<CompletedPiece> {
        let PartialLine { length, start } = std::mem::take(&mut self.line);
        let is_first_line = std::mem::take(&mut self.at_start);
        let skipped = if is_first_line && start.starts_with(BOM) { BOM.len() } else { 0 };
        let is_blank = length == skipped;
        if is_blank {
            let had_fields = std::mem::take(&mut self.has_fields);
            return Some(if had_fields { CompletedPiece::Event } else { CompletedPiece::Between });
        }
        let is_comment = start[skipped] == b':';
        if is_comment && !self.has_fields {
            return Some(CompletedPiece::Between);
        }
        self.has_fields = true;
        None
    }

    /// Adds bytes to the pending piece. Once that is too large to hold, they go out unread instead.
    fn hold(&mut self, bytes: &[u8], pieces: &mut VecDeque<StreamPiece>) {
        if bytes.is_empty() {
            return;
        }
        if !self.overflowed {
            if self.pending.push(bytes) {
                return;
            }
            self.overflowed = true;
            pieces.push_back(StreamPiece::Unread { bytes: self.pending.take(), first: true });
        }
        pieces.push_back(StreamPiece::Unread { bytes: Bytes::copy_from_slice(bytes), first: false });
    }
}

impl SseEvent {
    /// A `message` event that has no data yet.
    pub fn message() -> SseEvent {
        SseEvent(Bytes::from_static(b"event: message\ndata:\n\n"))
    }

    fn lines(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = self.0.strip_prefix(BOM).unwrap_or(&self.0);
        std::iter::from_fn(move || {
            let (line, after) = rest.split_at(memchr::memchr2(b'\r', b'\n', rest)?);
            rest = &after[1..];
            Some(line)
        })
        .filter(|line| !line.is_empty())
    }

    pub fn fields(&self) -> EventFields<'_> {
        let mut name = &b""[..];
        let mut has_id = false;
        // Most events have one line of data, which then needs no allocation.
        let mut first_data = None;
        let mut more_data = Vec::new();
        for line in self.lines() {
            if let Some(event) = field_value(line, "event") {
                name = event;
            } else if let Some(id) = field_value(line, "id") {
                has_id |= !id.is_empty();
            } else if let Some(data) = field_value(line, "data") {
                if first_data.is_none() {
                    first_data = Some(data);
                } else {
                    more_data.push(data);
                }
            }
        }
        let first_data = first_data.unwrap_or_default();
        let data = if more_data.is_empty() {
            self.0.slice_ref(first_data)
        } else {
            [&[first_data], &more_data[..]].concat().join(&b'\n').into()
        };
        EventFields { name: if name.is_empty() { b"message" } else { name }, has_id, data }
    }

    pub fn data(&self) -> Bytes {
        self.fields().data
    }

    /// The event as it came, able to stand apart from what followed it.
    pub fn whole(&self) -> Bytes {
        if self.0.ends_with(b"\r") { [&self.0[..], b"\n"].concat().into() } else { self.0.clone() }
    }

    /// The event with other data. Its other fields and its line endings stay.
    pub fn with_data(&self, data: &Bytes) -> Bytes {
        self.parts_with_data(data).concat().into()
    }

    /// Like `with_data`, but in parts, so that long lines of data need not be copied.
    pub fn parts_with_data(&self, data: &Bytes) -> Vec<Bytes> {
        const LONG_LINE_BYTES: usize = 16 << 10;
        let ending: &[u8] = if self.0.contains(&b'\r') { b"\r\n" } else { b"\n" };
        let mut parts = Vec::new();
        let mut part = Vec::new();
        // All of the new data takes the place of the first line of the old.
        let mut unwritten = Some(data);
        for line in self.lines() {
            if field_value(line, "data").is_none() {
                part.extend([line, ending].concat());
            } else if let Some(data) = unwritten.take() {
                for line in data.split(|byte| matches!(byte, b'\r' | b'\n')) {
                    part.extend(b"data: ");
                    if line.len() < LONG_LINE_BYTES {
                        part.extend(line);
                    } else {
                        parts.extend([std::mem::take(&mut part).into(), data.slice_ref(line)]);
                    }
                    part.extend(ending);
                }
            }
        }
        part.extend(ending);
        parts.push(part.into());
        parts
    }
}

/// The value of a line that sets the field with this name.
fn field_value<'a>(line: &'a [u8], name: &str) -> Option<&'a [u8]> {
    match line.strip_prefix(name.as_bytes())? {
        [b':', b' ', value @ ..] | [b':', value @ ..] => Some(value),
        [] => Some(&line[..0]),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bytes put back together, and each event's name and data.
    fn split(chunks: &[&[u8]], max_message: usize) -> (Vec<u8>, Vec<(String, String)>) {
        let (mut splitter, mut pieces) =
            (EventSplitter::new(&MemoryBudget::new(1 << 20, max_message)), VecDeque::new());
        for chunk in chunks {
            splitter.push(chunk, &mut pieces);
        }
        let (mut bytes, mut events) = (Vec::new(), Vec::new());
        for piece in pieces {
            match piece {
                StreamPiece::Event(event) => {
                    events.push((
                        event.fields().name.escape_ascii().to_string(),
                        String::from_utf8(event.data().into()).unwrap(),
                    ));
                    bytes.extend(event.0);
                }
                StreamPiece::Between(more) | StreamPiece::Unread { bytes: more, .. } => bytes.extend(more),
                StreamPiece::LineFeed => bytes.push(b'\n'),
            }
        }
        bytes.extend(splitter.rest());
        (bytes, events)
    }

    #[test]
    fn any_split_of_any_spelling_gives_the_same_events_and_bytes() {
        let lines = [
            "\u{feff}: hello",
            "",
            "data:a",
            ": inside",
            "data",
            "data:  b",
            "",
            "",
            "event: endpoint",
            "id: 1",
            "data: /x",
            "",
        ];
        let big = format!("data: {}", "x".repeat(200));
        let lines = [&lines[..], &[&big, "", "database: no", "data: é", "", "data: cut short"]].concat();
        let wanted =
            [("message", "a\n\n b"), ("endpoint", "/x"), ("message", "é")].map(|(a, b)| (a.to_owned(), b.to_owned()));
        let mut rng = fastrand::Rng::with_seed(5);
        for ending in ["\n", "\r\n", "\r"] {
            let stream = lines.join(ending).into_bytes();
            for _ in 0..500 {
                let (mut chunks, mut rest, longest) = (Vec::new(), &stream[..], rng.usize(1..60));
                while !rest.is_empty() {
                    let (chunk, after) = rest.split_at(rng.usize(..=longest.min(rest.len())));
                    chunks.push(chunk);
                    rest = after;
                }
                assert_eq!(split(&chunks, 100), (stream.clone(), wanted.to_vec()), "{ending:?} {chunks:?}");
            }
        }
    }

    #[test]
    fn new_data_keeps_the_other_fields() {
        let event = SseEvent(Bytes::from_static(b"id: 7\r\ndata: {\r\nx-new: 1\r\ndata: }\r\n\r"));
        assert_eq!(event.with_data(&Bytes::from_static(b"[\n]")), "id: 7\r\ndata: [\r\ndata: ]\r\nx-new: 1\r\n\r\n");
    }
}
