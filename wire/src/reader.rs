//! Checks JSON and finds its parts in one pass. Every reply of a run goes through here, so strings are read a block at a time.

use mcpfault_protocol::link::Unread;
use wide::u8x32;

pub const MAX_DEPTH: usize = 128;
const BLOCK: usize = 32;

pub type Read<T = ()> = Result<T, Unread>;

pub struct Reader<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
}

impl<'a> Reader<'a> {
    /// Has `read` take the text's one value.
    pub fn whole<T>(text: &'a str, read: impl FnOnce(&mut Reader<'a>) -> Read<T>) -> Read<T> {
        let mut reader = Reader { text, at: 0, depth: 0 };
        let value = read(&mut reader)?;
        if reader.peek().is_none() { Ok(value) } else { Err(Unread::NotJson) }
    }

    /// The first byte of what comes next.
    #[inline]
    pub fn peek(&mut self) -> Option<u8> {
        self.skip(|byte| matches!(byte, b' ' | b'\t' | b'\r' | b'\n'));
        self.byte()
    }

    /// Takes the next value.
    pub fn value(&mut self) -> Read<&'a str> {
        self.entries(|reader, _| reader.value().map(drop))
    }

    /// The same, but `each` takes the value of each of its entries. It gets the key as written, which in an array is empty.
    #[inline]
    pub fn entries(&mut self, mut each: impl FnMut(&mut Self, &'a str) -> Read) -> Read<&'a str> {
        let (first, start) = (self.peek().ok_or(Unread::NotJson)?, self.at);
        let close = match first {
            b'{' => b'}',
            b'[' => b']',
            b'"' => return self.string(),
            _ => return self.scalar().map(|()| &self.text[start..self.at]),
        };
        (self.at, self.depth) = (start + 1, self.depth + 1);
        if self.depth > MAX_DEPTH {
            return Err(Unread::TooDeep);
        }
        let mut more = self.peek() != Some(close);
        while more {
            let key = if first == b'{' { self.key()? } else { "" };
            each(self, key)?;
            more = self.peek() == Some(b',');
            self.at += usize::from(more);
        }
        self.depth -= 1;
        require(self.take(close)).map(|()| &self.text[start..self.at])
    }

    #[inline]
    fn key(&mut self) -> Read<&'a str> {
        require(self.peek() == Some(b'"'))?;
        let key = self.string()?;
        self.peek();
        require(self.take(b':')).map(|()| key)
    }

    #[inline]
    fn string(&mut self) -> Read<&'a str> {
        let start = self.at;
        self.at = string_end(self.text.as_bytes(), start).ok_or(Unread::NotJson)?;
        Ok(&self.text[start..self.at])
    }

    fn scalar(&mut self) -> Read {
        let rest = &self.text.as_bytes()[self.at..];
        if let Some(word) = ["true", "false", "null"].iter().find(|word| rest.starts_with(word.as_bytes())) {
            self.at += word.len();
            return Ok(());
        }
        self.take(b'-');
        let whole = self.take(b'0') || self.digits();
        let fraction = !self.take(b'.') || self.digits();
        let exponent = !(self.take(b'e') || self.take(b'E')) || {
            _ = self.take(b'+') || self.take(b'-');
            self.digits()
        };
        require(whole && fraction && exponent)
    }

    fn digits(&mut self) -> bool {
        let start = self.at;
        self.skip(|byte| byte.is_ascii_digit());
        self.at > start
    }

    #[inline]
    fn byte(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    #[inline]
    fn take(&mut self, byte: u8) -> bool {
        let found = self.byte() == Some(byte);
        self.at += usize::from(found);
        found
    }

    #[inline]
    fn skip(&mut self, test: impl Fn(u8) -> bool) {
        while self.byte().is_some_and(&test) {
            self.at += 1;
        }
    }
}

fn require(valid: bool) -> Read {
    if valid { Ok(()) } else { Err(Unread::NotJson) }
}

/// Where the string whose quote is at `open` ends. None if it is not valid.
pub fn string_end(bytes: &[u8], open: usize) -> Option<usize> {
    // Each mask has a bit for each byte of the block. `carried`: the last block ended in the backslash of an escape.
    let (mut at, mut carried) = (open + 1, 0);
    loop {
        let rest = bytes.get(at..)?;
        let block = u8x32::from_array(rest.first_chunk().copied().unwrap_or_else(|| padded(rest)));
        let mask = |byte| block.simd_eq(u8x32::splat(byte)).to_bitmask();
        let (quotes, backslashes) = (mask(b'"'), mask(b'\\'));
        let controls = block.min(u8x32::splat(0x1f)).simd_eq(block).to_bitmask();
        let escapes = escapes_among(backslashes & !carried);
        let escaped = escapes << 1 | carried;
        let closing = quotes & !escaped;
        let inside = closing.wrapping_sub(1) & !closing;
        if controls & inside != 0 {
            return None;
        }
        let mut others = escaped & inside & !(quotes | backslashes);
        while others != 0 {
            match &rest[others.trailing_zeros() as usize..] {
                [b'n' | b't' | b'r' | b'/' | b'b' | b'f', ..] => {}
                [b'u', code @ ..] if code.get(..4)?.iter().all(u8::is_ascii_hexdigit) => {}
                _ => return None,
            }
            others &= others - 1;
        }
        if closing != 0 {
            return Some(at + closing.trailing_zeros() as usize + 1);
        }
        (at, carried) = (at + BLOCK, escapes >> (BLOCK - 1));
    }
}

/// With control characters, so that a string with no end is not valid.
#[cold]
fn padded(rest: &[u8]) -> [u8; BLOCK] {
    let mut block = [0; BLOCK];
    block[..rest.len()].copy_from_slice(rest);
    block
}

/// The backslashes that begin an escape: of several in a row, every other one.
#[inline]
fn escapes_among(mut backslashes: u32) -> u32 {
    if backslashes & backslashes << 1 == 0 {
        return backslashes;
    }
    let mut escapes = 0;
    while backslashes != 0 {
        let first = backslashes & backslashes.wrapping_neg();
        escapes |= first;
        backslashes &= !(first | first << 1);
    }
    escapes
}

#[cfg(test)]
mod tests {
    use serde::de::IgnoredAny;

    use super::*;

    fn agrees_with_serde(text: &str) -> bool {
        let valid = serde_json::from_str::<IgnoredAny>(text).is_ok();
        assert_eq!(Reader::whole(text, Reader::value).is_ok(), valid, "{text:?}");
        valid
    }

    #[test]
    fn escapes_are_read_rightly_wherever_a_block_ends() {
        const VALID: [&str; 8] = ["a", "é", "\\\\", "\\\"", "\\n", "\\/", "\\u00e9", "abcdefghijk"];
        const DOUBTFUL: [&str; 6] = ["\\", "\"", "\n", "\\x", "\\u12", "\u{7f}"];
        let (mut rng, mut valid) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let mut pieces: Vec<_> = (0..rng.usize(..50)).map(|_| VALID[rng.usize(..VALID.len())]).collect();
            if rng.bool() {
                pieces.insert(rng.usize(..=pieces.len()), DOUBTFUL[rng.usize(..DOUBTFUL.len())]);
            }
            valid += u32::from(agrees_with_serde(&format!("[\"{}\",\n\"\\\\\"]", pieces.concat())));
        }
        assert!((10_000..15_000).contains(&valid), "{valid}");
    }

    #[test]
    fn what_is_json_is_what_serde_takes() {
        let (mut rng, mut valid) = (fastrand::Rng::with_seed(2), 0);
        for _ in 0..20_000 {
            let mut text: Vec<char> = crate::json::tests::random(&mut rng, 2).chars().collect();
            let place = rng.usize(..text.len());
            let new = rng.choice("{}[]\",:\\01-+.eE \u{c}".chars().collect::<Vec<_>>()).filter(|_| rng.bool());
            text.splice(place..place + rng.usize(..2), new);
            valid += u32::from(agrees_with_serde(&String::from_iter(text)));
        }
        assert!((2000..18_000).contains(&valid), "{valid}");
    }
}
