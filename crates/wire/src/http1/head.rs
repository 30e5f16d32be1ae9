//! What the heads of requests and of responses have in common.

use std::ops::Range;

/// Far above what servers accept, so that any refusal is the server's own.
pub const MAX_HEADERS: usize = 256;
pub const MAX_HEAD_BYTES: usize = 512 << 10;

/// The outcome of parsing a head from the bytes that have come so far.
#[derive(Debug, PartialEq)]
pub enum Parsed<T, E = ()> {
    Complete(T),
    Partial,
    Invalid(E),
}

/// Writes a whole head without the headers that are named in lower case in `without`, and with the lines in `added`.
pub fn edit_head(head: &[u8], without: &[&str], added: &str, out: &mut Vec<u8>) {
    let mut lines = head.split_inclusive(|byte| *byte == b'\n').filter(|line| !matches!(*line, b"\r\n" | b"\n"));
    out.extend(lines.next().unwrap_or_default());
    let mut is_kept = true;
    for line in lines {
        // A line that opens with a space continues the header before it.
        if !line.starts_with(b" ") && !line.starts_with(b"\t") {
            let name = line.split(|byte| *byte == b':').next().unwrap_or_default().trim_ascii();
            is_kept = !without.iter().any(|unwanted| name.eq_ignore_ascii_case(unwanted.as_bytes()));
        }
        if is_kept {
            out.extend(line);
        }
    }
    out.extend(added.as_bytes());
    out.extend(b"\r\n");
}

/// The items of a header whose value is a list.
pub(super) fn list_items(value: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    value.split(|byte| *byte == b',').map(<[u8]>::trim_ascii)
}

pub(super) fn list_contains(value: &[u8], wanted: &str) -> bool {
    list_items(value).any(|item| item.eq_ignore_ascii_case(wanted.as_bytes()))
}

pub(super) fn parse_number(digits: &[u8]) -> Option<u64> {
    let digits = str::from_utf8(digits).ok()?;
    // `parse` allows a leading plus sign, and HTTP does not.
    if digits.starts_with('+') {
        return None;
    }
    digits.parse().ok()
}

/// Where a header's value is in its head. None if it is empty.
pub(super) fn value_range(head: &[u8], value: &[u8]) -> Option<Range<usize>> {
    let start = head.element_offset(value.first()?)?;
    Some(start..start + value.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_keeps_every_other_byte() {
        let head = b"HTTP/1.1 200 Fine\r\nETag: 1\r\n folded\r\nX-Odd :  a \r\n\tmore\r\nCONTENT-length: 2\r\n\r\n";
        let mut edited = Vec::new();
        edit_head(head, &["etag", "content-length"], "a: b\r\n", &mut edited);
        assert_eq!(edited, b"HTTP/1.1 200 Fine\r\nX-Odd :  a \r\n\tmore\r\na: b\r\n\r\n");
    }
}
