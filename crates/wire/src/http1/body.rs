//! Finds where a body ends, and which of its bytes are data, in whatever pieces it arrives.

use std::io::Write;

/// Larger trailers are relayed where a body goes out as it came, but not kept for one that is framed anew.
const MAX_TRAILER_BYTES: usize = 64 << 10;

/// How a head says that its body will end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Framing {
    Length(u64),
    Chunked,
    UntilClose,
}

/// A byte has no place in a chunked body.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MalformedChunk;

/// Follows one body through its framing.
#[derive(Clone, Debug, PartialEq)]
pub struct BodyParser {
    state: BodyState,
    /// Whether a line must end in CRLF, and not in a bare line feed.
    is_strict: bool,
    trailers: Vec<u8>,
}

/// What the next byte is part of. Each number counts the bytes of data still to come, in the body or in the chunk.
#[derive(Clone, Copy, Debug, PartialEq)]
enum BodyState {
    Done,
    Length(u64),
    UntilClose,
    ChunkStart,
    Size(u64),
    AfterSize(u64),
    Extension(u64),
    Data(u64),
    AfterData,
    TrailerStart,
    Trailer,
    /// A carriage return has been read, and the line feed that ends this line must follow.
    LineFeed(ChunkLine),
}

/// The lines of a chunked body.
#[derive(Clone, Copy, Debug, PartialEq)]
enum ChunkLine {
    Size(u64),
    Data,
    Trailer,
    Last,
}

impl BodyParser {
    /// A request's body is read strictly, so that no server can find another end in it.
    pub fn of_request(framing: Framing) -> BodyParser {
        BodyParser { is_strict: true, ..BodyParser::of_response(framing) }
    }

    pub fn of_response(framing: Framing) -> BodyParser {
        let state = match framing {
            Framing::Length(0) => BodyState::Done,
            Framing::Length(length) => BodyState::Length(length),
            Framing::Chunked => BodyState::ChunkStart,
            Framing::UntilClose => BodyState::UntilClose,
        };
        BodyParser { state, is_strict: false, trailers: Vec::new() }
    }

    pub fn has_ended(&self) -> bool {
        self.state == BodyState::Done
    }

    /// The connection has closed. True if that is how this body ends.
    pub fn close(&mut self) -> bool {
        if self.state == BodyState::UntilClose {
            self.state = BodyState::Done;
        }
        self.has_ended()
    }

    /// The trailer lines, each with its line ending. Empty if they were too large to keep.
    pub fn trailers(&self) -> &[u8] {
        if self.trailers.len() < MAX_TRAILER_BYTES { &self.trailers } else { &[] }
    }

    /// Reads the next bytes, and calls `on_data` with the data among them. Returns how many belong to the body.
    pub fn take(&mut self, bytes: &[u8], mut on_data: impl FnMut(&[u8])) -> Result<usize, MalformedChunk> {
        let mut taken = 0;
        while taken < bytes.len() && !self.has_ended() {
            let rest = &bytes[taken..];
            let (length, next) = match self.state {
                BodyState::UntilClose => (rest.len(), BodyState::UntilClose),
                BodyState::Length(left) | BodyState::Data(left) => {
                    let length = rest.len().min(left.try_into().unwrap_or(usize::MAX));
                    (length, self.state.after_data(left - length as u64))
                }
                _ => {
                    self.take_framing(rest[0])?;
                    taken += 1;
                    continue;
                }
            };
            on_data(&rest[..length]);
            self.state = next;
            taken += length;
        }
        Ok(taken)
    }

    fn take_framing(&mut self, byte: u8) -> Result<(), MalformedChunk> {
        let next = match (self.state, byte) {
            (BodyState::LineFeed(line), b'\n') => line.next_state(),
            (BodyState::LineFeed(_), _) => return Err(MalformedChunk),
            (state, b'\r') => BodyState::LineFeed(state.line()?),
            (state, b'\n') if !self.is_strict => state.line()?.next_state(),
            (_, b'\n') => return Err(MalformedChunk),
            (BodyState::Size(size) | BodyState::AfterSize(size), b' ' | b'\t') => BodyState::AfterSize(size),
            (BodyState::Size(size) | BodyState::AfterSize(size), b';') | (BodyState::Extension(size), _) => {
                BodyState::Extension(size)
            }
            (BodyState::ChunkStart, digit) => BodyState::Size(append_hex_digit(0, digit)?),
            (BodyState::Size(size), digit) => BodyState::Size(append_hex_digit(size, digit)?),
            (BodyState::TrailerStart | BodyState::Trailer, _) => BodyState::Trailer,
            _ => return Err(MalformedChunk),
        };
        let is_in_trailer = next == BodyState::Trailer
            || matches!(self.state, BodyState::Trailer | BodyState::LineFeed(ChunkLine::Trailer));
        if is_in_trailer && self.trailers.len() < MAX_TRAILER_BYTES {
            self.trailers.push(byte);
        }
        self.state = next;
        Ok(())
    }
}

impl BodyState {
    fn after_data(self, left: u64) -> BodyState {
        match (self, left) {
            (BodyState::Length(_), 0) => BodyState::Done,
            (BodyState::Length(_), left) => BodyState::Length(left),
            (_, 0) => BodyState::AfterData,
            (_, left) => BodyState::Data(left),
        }
    }

    /// The line that would end here.
    fn line(self) -> Result<ChunkLine, MalformedChunk> {
        match self {
            BodyState::Size(size) | BodyState::AfterSize(size) | BodyState::Extension(size) => {
                Ok(ChunkLine::Size(size))
            }
            BodyState::AfterData => Ok(ChunkLine::Data),
            BodyState::Trailer => Ok(ChunkLine::Trailer),
            BodyState::TrailerStart => Ok(ChunkLine::Last),
            _ => Err(MalformedChunk),
        }
    }
}

impl ChunkLine {
    fn next_state(self) -> BodyState {
        match self {
            ChunkLine::Size(0) | ChunkLine::Trailer => BodyState::TrailerStart,
            ChunkLine::Size(size) => BodyState::Data(size),
            ChunkLine::Data => BodyState::ChunkStart,
            ChunkLine::Last => BodyState::Done,
        }
    }
}

fn append_hex_digit(size: u64, digit: u8) -> Result<u64, MalformedChunk> {
    let digit = char::from(digit).to_digit(16).ok_or(MalformedChunk)?;
    Ok(size.checked_mul(16).ok_or(MalformedChunk)? + u64::from(digit))
}

/// Writes what goes before a chunk of this many bytes. CRLF goes after it.
pub fn write_chunk_size(length: usize, out: &mut Vec<u8>) {
    _ = write!(out, "{length:x}\r\n");
}

/// Writes the end of a chunked body.
pub fn write_last_chunk(trailers: &[u8], out: &mut Vec<u8>) {
    for part in [b"0\r\n", trailers, b"\r\n"] {
        out.extend(part);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The data, the trailers and what is left over, once the body has ended.
    fn read(mut body: BodyParser, bytes: &str, piece: usize) -> Result<Option<[String; 3]>, MalformedChunk> {
        let (mut data, mut taken) = (Vec::new(), 0);
        for piece in bytes.as_bytes().chunks(piece) {
            taken += body.take(piece, |more| data.extend(more))?;
        }
        let parts = [&data, body.trailers(), &bytes.as_bytes()[taken..]];
        Ok(body.has_ended().then(|| parts.map(|part| String::from_utf8_lossy(part).into())))
    }

    #[test]
    fn a_body_ends_in_the_same_place_however_it_is_split() {
        for (framing, bytes, wanted) in [
            (Framing::Length(3), "abcd", Ok(Some(["abc", "", "d"]))),
            (Framing::Length(3), "ab", Ok(None)),
            (Framing::UntilClose, "0\r\n\r\n", Ok(None)),
            (
                Framing::Chunked,
                "2\r\n\r\n\r\n00A ;x=\"1\"\r\n0123456789\r\n0\r\n\r\nGET",
                Ok(Some(["\r\n0123456789", "", "GET"])),
            ),
            (Framing::Chunked, "1\na\n0;last\r\nX-Sum: 7\r\nY: 0\r\n\r\n", Ok(Some(["a", "X-Sum: 7\r\nY: 0\r\n", ""]))),
            (Framing::Chunked, "1\r\na\r\n0\r\nX-Sum: 7\r\n", Ok(None)),
            (Framing::Chunked, "1\r\nab\r\n", Err(MalformedChunk)),
            (Framing::Chunked, "\r\n", Err(MalformedChunk)),
            (Framing::Chunked, "1 1\r\n", Err(MalformedChunk)),
            (Framing::Chunked, "10000000000000000\r\n", Err(MalformedChunk)),
        ] {
            let wanted = wanted.map(|parts| parts.map(|parts| parts.map(String::from)));
            for piece in 1..=bytes.len() {
                assert_eq!(read(BodyParser::of_response(framing), bytes, piece), wanted, "{bytes:?} by {piece}");
            }
        }
    }

    #[test]
    fn a_request_has_no_bare_line_ending() {
        for bytes in ["1\na\r\n", "1;x\na\r\n", "1\r\na\n", "0\r\nX: 1\n\r\n", "0\r\n\n", "1;x\ry\r\n"] {
            assert_eq!(read(BodyParser::of_request(Framing::Chunked), bytes, 9), Err(MalformedChunk), "{bytes:?}");
        }
    }
}
