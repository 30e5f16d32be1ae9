//! Checks JSON and finds its parts in one pass. Every reply of a run goes through here, so strings are read a block at a time.

use mcpfault_protocol::link::UnreadReason;
use wide::{u8x16, u8x32};

pub const MAX_DEPTH: usize = 128;
const BLOCK: usize = 32;

pub type ReadResult<T = ()> = Result<T, UnreadReason>;

pub struct JsonReader<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
}

impl<'a> JsonReader<'a> {
    /// Calls `read` to read the text's one value, and fails if anything follows that.
    pub fn whole<T>(text: &'a str, read: impl FnOnce(&mut JsonReader<'a>) -> ReadResult<T>) -> ReadResult<T> {
        let mut reader = JsonReader { text, at: 0, depth: 0 };
        let value = read(&mut reader)?;
        if reader.peek().is_none() { Ok(value) } else { Err(UnreadReason::NotJson) }
    }

    /// The first byte of what comes next.
    #[inline]
    pub fn peek(&mut self) -> Option<u8> {
        self.at = after_space(self.text.as_bytes(), self.at);
        self.text.as_bytes().get(self.at).copied()
    }

    /// Takes the next value. Most of a large result goes through this loop, so it has no recursion and no callback.
    pub fn value(&mut self) -> ReadResult<&'a str> {
        let bytes = self.text.as_bytes();
        let start = after_space(bytes, self.at);
        let mut at = start;
        // A bit for each object or array that is open, which is set for an object. The innermost is the lowest.
        let mut objects = 0u128;
        let mut open = 0;
        loop {
            match *bytes.get(at).ok_or(UnreadReason::NotJson)? {
                b'"' => at = string_end(bytes, at).ok_or(UnreadReason::NotJson)?,
                bracket @ (b'{' | b'[') => {
                    if self.depth + open >= MAX_DEPTH {
                        return Err(UnreadReason::TooDeep);
                    }
                    let is_object = bracket == b'{';
                    at = after_space(bytes, at + 1);
                    if bytes.get(at) != Some(&closing(is_object)) {
                        objects = objects << 1 | u128::from(is_object);
                        open += 1;
                        if is_object {
                            at = after_key(bytes, at).ok_or(UnreadReason::NotJson)?;
                        }
                        continue;
                    }
                    at += 1;
                }
                _ => at = scalar_end(bytes, at).ok_or(UnreadReason::NotJson)?,
            }
            // A value has ended. So may the objects and arrays around it, until a comma leads to the next.
            loop {
                if open == 0 {
                    self.at = at;
                    return Ok(&self.text[start..at]);
                }
                let is_in_object = objects & 1 == 1;
                at = after_space(bytes, at);
                let next = *bytes.get(at).ok_or(UnreadReason::NotJson)?;
                if next == b',' {
                    at = after_space(bytes, at + 1);
                    if is_in_object {
                        at = after_key(bytes, at).ok_or(UnreadReason::NotJson)?;
                    }
                    break;
                }
                require(next == closing(is_in_object))?;
                at += 1;
                objects >>= 1;
                open -= 1;
            }
        }
    }

    /// Takes the next value, and calls `each` to read the value of each of its entries. `each` gets the key as written,
    /// which in an array is empty.
    #[inline]
    pub fn entries(&mut self, mut each: impl FnMut(&mut Self, &'a str) -> ReadResult) -> ReadResult<&'a str> {
        let is_object = match self.peek() {
            Some(b'{') => true,
            Some(b'[') => false,
            _ => return self.value(),
        };
        let start = self.at;
        self.at += 1;
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(UnreadReason::TooDeep);
        }
        let mut has_more = self.peek() != Some(closing(is_object));
        while has_more {
            let key = if is_object { self.key()? } else { "" };
            each(self, key)?;
            has_more = self.take(b',');
        }
        self.depth -= 1;
        require(self.take(closing(is_object)))?;
        Ok(&self.text[start..self.at])
    }

    #[inline]
    fn key(&mut self) -> ReadResult<&'a str> {
        require(self.peek() == Some(b'"'))?;
        let start = self.at;
        self.at = string_end(self.text.as_bytes(), start).ok_or(UnreadReason::NotJson)?;
        let key = &self.text[start..self.at];
        require(self.take(b':'))?;
        Ok(key)
    }

    #[inline]
    fn take(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        if is_next {
            self.at += 1;
        }
        is_next
    }
}

#[inline]
fn require(valid: bool) -> ReadResult {
    if valid { Ok(()) } else { Err(UnreadReason::NotJson) }
}

#[inline]
fn closing(is_object: bool) -> u8 {
    if is_object { b'}' } else { b']' }
}

#[inline]
fn after_space(bytes: &[u8], mut at: usize) -> usize {
    while bytes.get(at).is_some_and(|byte| *byte <= b' ' && matches!(byte, b' ' | b'\t' | b'\r' | b'\n')) {
        at += 1;
    }
    at
}

/// Where the value begins that the key at `at` leads to.
#[inline(always)]
fn after_key(bytes: &[u8], at: usize) -> Option<usize> {
    if *bytes.get(at)? != b'"' {
        return None;
    }
    let colon = after_space(bytes, string_end(bytes, at)?);
    if *bytes.get(colon)? != b':' {
        return None;
    }
    Some(after_space(bytes, colon + 1))
}

/// Where the number, `true`, `false` or `null` at `at` ends.
#[inline]
fn scalar_end(bytes: &[u8], mut at: usize) -> Option<usize> {
    let is = |at: usize, wanted: &[u8]| bytes.get(at).is_some_and(|byte| wanted.contains(byte));
    match bytes.get(at..)? {
        [b't', b'r', b'u', b'e', ..] | [b'n', b'u', b'l', b'l', ..] => return Some(at + 4),
        [b'f', b'a', b'l', b's', b'e', ..] => return Some(at + 5),
        [b'-', ..] => at += 1,
        _ => {}
    }
    at = if is(at, b"0") { at + 1 } else { digits_end(bytes, at)? };
    if is(at, b".") {
        at = digits_end(bytes, at + 1)?;
    }
    if is(at, b"eE") {
        at += 1;
        if is(at, b"+-") {
            at += 1;
        }
        at = digits_end(bytes, at)?;
    }
    Some(at)
}

#[inline]
fn digits_end(bytes: &[u8], start: usize) -> Option<usize> {
    let count = bytes.get(start..)?.iter().take_while(|byte| byte.is_ascii_digit()).count();
    (count > 0).then_some(start + count)
}

/// Where the string whose quote is at `open` ends. None if it is not valid.
#[inline(always)]
pub fn string_end(bytes: &[u8], open: usize) -> Option<usize> {
    // Most strings are keys and short values, with no escape.
    if let Some(opening) = bytes.get(open + 1..).and_then(|rest| rest.first_chunk()) {
        let opening = u8x16::from_array(*opening);
        let is = |byte| opening.simd_eq(u8x16::splat(byte));
        let controls = opening.min(u8x16::splat(0x1f)).simd_eq(opening);
        let special = (is(b'"') | is(b'\\') | controls).to_bitmask();
        let first_special = open + 1 + special.trailing_zeros().min(15) as usize;
        if bytes[first_special] == b'"' {
            return Some(first_special + 1);
        }
    }
    long_string_end(bytes, open)
}

#[inline(never)]
fn long_string_end(bytes: &[u8], open: usize) -> Option<usize> {
    // Each mask below has a bit for each byte of the block.
    let mut at = open + 1;
    // This is 1 if the block before ended in the backslash of an escape.
    let mut carried = 0;
    loop {
        let rest = bytes.get(at..)?;
        let block = u8x32::from_array(rest.first_chunk().copied().unwrap_or_else(|| padded(rest)));
        let mask = |byte| block.simd_eq(u8x32::splat(byte)).to_bitmask();
        let (quotes, backslashes) = (mask(b'"'), mask(b'\\'));
        let controls = block.min(u8x32::splat(0x1f)).simd_eq(block).to_bitmask();
        let escapes = escapes_among(backslashes & !carried);
        let escaped = escapes << 1 | carried;
        let closing = quotes & !escaped;
        // These are the bytes before the first closing quote, or all of them if there is none.
        let inside = closing.wrapping_sub(1) & !closing;
        if controls & inside != 0 {
            return None;
        }
        let mut unchecked_escapes = escaped & inside & !(quotes | backslashes);
        while unchecked_escapes != 0 {
            match &rest[unchecked_escapes.trailing_zeros() as usize..] {
                [b'n' | b't' | b'r' | b'/' | b'b' | b'f', ..] => {}
                [b'u', code @ ..] if code.get(..4)?.iter().all(u8::is_ascii_hexdigit) => {}
                _ => return None,
            }
            unchecked_escapes &= unchecked_escapes - 1;
        }
        if closing != 0 {
            return Some(at + closing.trailing_zeros() as usize + 1);
        }
        at += BLOCK;
        carried = escapes >> (BLOCK - 1);
    }
}

/// Fills the last block up with control characters, so that a string with no end is not valid.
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
        assert_eq!(JsonReader::whole(text, JsonReader::value).is_ok(), valid, "{text:?}");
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
            let character = rng.choice("{}[]\",:\\01-+.eE \u{c}".chars().collect::<Vec<_>>());
            let new = if rng.bool() { character } else { None };
            text.splice(place..place + rng.usize(..2), new);
            valid += u32::from(agrees_with_serde(&String::from_iter(text)));
        }
        assert!((2000..18_000).contains(&valid), "{valid}");
    }
}
