//! Finds where an HTTP/1.1 response's body ends, and which of its bytes are data, in whatever pieces it arrives.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Framing {
    /// This many bytes are still to come.
    Length(u64),
    UntilClose,
    Chunked(Chunk),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Chunk {
    /// None before the first digit.
    Size(Option<u64>),
    /// The rest of the line that gave this size.
    Extension(u64),
    Data(u64),
    AfterData,
    Trailers {
        line_begun: bool,
    },
}

impl Framing {
    pub const DONE: Framing = Framing::Length(0);
    pub const CHUNKED: Framing = Framing::Chunked(Chunk::Size(None));

    /// Takes the next bytes, and gives `data` the data among them. False at one that has no place in the body.
    #[must_use]
    pub fn take(&mut self, mut bytes: &[u8], mut data: impl FnMut(&[u8])) -> bool {
        while let Some((&byte, rest)) = bytes.split_first() {
            *self = match *self {
                Framing::DONE => return false,
                Framing::UntilClose => {
                    data(bytes);
                    break;
                }
                Framing::Length(left) | Framing::Chunked(Chunk::Data(left)) => {
                    let (taken, rest) = bytes.split_at(bytes.len().min(left.try_into().unwrap_or(usize::MAX)));
                    data(taken);
                    bytes = rest;
                    match (*self, left - taken.len() as u64) {
                        (Framing::Length(_), left) => Framing::Length(left),
                        (_, 0) => Framing::Chunked(Chunk::AfterData),
                        (_, left) => Framing::Chunked(Chunk::Data(left)),
                    }
                }
                Framing::Chunked(Chunk::Trailers { line_begun: false }) if byte == b'\n' => {
                    bytes = rest;
                    Framing::DONE
                }
                Framing::Chunked(chunk) => {
                    bytes = rest;
                    let Some(next) = chunk.after(byte) else { return false };
                    Framing::Chunked(next)
                }
            };
        }
        true
    }
}

impl Chunk {
    fn after(self, byte: u8) -> Option<Chunk> {
        Some(match (self, byte) {
            (Chunk::Size(Some(0)) | Chunk::Extension(0) | Chunk::Trailers { .. }, b'\n') => {
                Chunk::Trailers { line_begun: false }
            }
            (Chunk::Size(Some(size)) | Chunk::Extension(size), b'\n') => Chunk::Data(size),
            (Chunk::Size(Some(size)), b';' | b' ' | b'\t' | b'\r') | (Chunk::Extension(size), _) => {
                Chunk::Extension(size)
            }
            (Chunk::Size(size), digit) => {
                Chunk::Size(Some(size.unwrap_or(0).checked_mul(16)? + u64::from(char::from(digit).to_digit(16)?)))
            }
            (Chunk::AfterData, b'\n') => Chunk::Size(None),
            (Chunk::AfterData | Chunk::Trailers { .. }, b'\r') => self,
            (Chunk::Trailers { .. }, _) => Chunk::Trailers { line_begun: true },
            (Chunk::AfterData | Chunk::Data(_), _) => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_ends_in_the_same_place_however_it_is_split() {
        for (framing, body, wanted, ends) in [
            (Framing::Length(3), "abc", Some("abc"), true),
            (Framing::Length(3), "ab", Some("ab"), false),
            (Framing::Length(3), "abcd", None, true),
            (Framing::UntilClose, "0\r\n\r\n", Some("0\r\n\r\n"), false),
            (Framing::CHUNKED, "2\r\n\r\n\r\n00A ;x=\"1\"\r\n0123456789\r\n0\r\n\r\n", Some("\r\n0123456789"), true),
            (Framing::CHUNKED, "1\na\n0;last\r\nX-Sum: 7\r\nY: 0\r\n\r\n", Some("a"), true),
            (Framing::CHUNKED, "1\r\na\r\n0\r\nX-Sum: 7\r\n", Some("a"), false),
            (Framing::CHUNKED, "1\r\nab\r\n", None, false),
            (Framing::CHUNKED, "\r\n", None, false),
            (Framing::CHUNKED, "10000000000000000\r\n", None, false),
        ] {
            for piece in 1..=body.len() {
                let (mut framing, mut data) = (framing, String::new());
                let mut keep = |more: &[u8]| data.push_str(str::from_utf8(more).unwrap());
                let fits = body.as_bytes().chunks(piece).all(|piece| framing.take(piece, &mut keep));
                assert_eq!((fits.then_some(&*data), framing == Framing::DONE), (wanted, ends), "{body:?} by {piece}");
            }
        }
    }
}
