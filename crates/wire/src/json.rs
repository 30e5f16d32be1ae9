//! Reads and edits JSON as text, with no tree. An edit keeps every other byte: key order, spacing, escapes, and numbers
//! that no float could hold.
//!
//! Text from traffic goes through [`check`] first. Given anything else the other functions return nonsense, not panics.

use std::borrow::Cow;

use mcpfault_protocol::link::UnreadReason;

use super::reader::{JsonReader, string_end};

/// The text of one valid JSON value, without the space around it.
pub fn check(text: &str) -> Result<&str, UnreadReason> {
    JsonReader::whole(text, JsonReader::value)
}

/// Whether these bytes begin an object or a list that has yet to end.
pub fn is_truncated(bytes: &[u8]) -> bool {
    let may_be_a_message = matches!(bytes.trim_ascii_start().first(), Some(b'{' | b'['));
    may_be_a_message && serde_json::from_slice::<serde::de::IgnoredAny>(bytes).is_err_and(|error| error.is_eof())
}

/// Where the value at `start` ends.
fn value_end(bytes: &[u8], start: usize) -> usize {
    let (mut at, mut depth) = (start, 0usize);
    while let Some(byte) = bytes.get(at) {
        match byte {
            b'"' => at = string_end(bytes, at).unwrap_or(bytes.len()),
            b'{' | b'[' => {
                at += 1;
                depth += 1;
            }
            b'}' | b']' | b',' | b' ' | b'\t' | b'\r' | b'\n' if depth == 0 => break,
            b'}' | b']' => {
                at += 1;
                depth -= 1;
            }
            _ => {
                at += 1;
                continue;
            }
        }
        if depth == 0 {
            break;
        }
    }
    at
}

/// A member of an object, or an item of an array.
#[derive(Clone, Copy, Debug)]
pub struct JsonEntry<'a> {
    /// As written, with its quotes. Empty in an array.
    raw_key: &'a str,
    pub value: &'a str,
    /// The offset just after the comma or bracket before the entry.
    start: usize,
    key_at: usize,
    /// The offset just after the value.
    end: usize,
}

impl<'a> JsonEntry<'a> {
    pub fn key(&self) -> Option<Cow<'a, str>> {
        string(self.raw_key)
    }

    pub fn is(&self, key: &str) -> bool {
        self.key().is_some_and(|own| own == key)
    }
}

/// The entries of an object or array. Any other value has none.
pub fn entries(json: &str) -> impl Iterator<Item = JsonEntry<'_>> {
    let bytes = json.as_bytes();
    // Skips white space, and the byte `also`.
    let skip = move |from: usize, also: u8| {
        from + bytes[from..].iter().take_while(|b| b.is_ascii_whitespace() || **b == also).count()
    };
    let mut next = (is_object(json) || is_array(json)).then_some(1);
    std::iter::from_fn(move || {
        let start = next.take()?;
        let key_at = skip(start, b' ');
        let key_end =
            if is_object(json) && bytes.get(key_at) == Some(&b'"') { string_end(bytes, key_at)? } else { key_at };
        let value_at = skip(key_end, b':');
        let end = value_end(bytes, value_at);
        let value = json.get(value_at..end).filter(|value| !value.is_empty())?;
        let after = skip(end, b' ');
        next = (bytes.get(after) == Some(&b',')).then_some(after + 1);
        Some(JsonEntry { raw_key: json.get(key_at..key_end)?, value, start, key_at, end })
    })
}

pub fn is_object(json: &str) -> bool {
    json.starts_with('{')
}

pub fn is_array(json: &str) -> bool {
    json.starts_with('[')
}

/// Several members in one pass. Of two with one name the last counts, as in most JSON readers.
pub fn pick<'a, const N: usize>(json: &'a str, keys: [&str; N]) -> [Option<&'a str>; N] {
    let mut found = [None; N];
    for entry in entries(json) {
        if let Some(i) = entry.key().and_then(|key| keys.iter().position(|wanted| *wanted == key)) {
            found[i] = Some(entry.value);
        }
    }
    found
}

pub fn get<'a>(json: &'a str, key: &str) -> Option<&'a str> {
    pick(json, [key])[0]
}

/// The value at a dotted path, in which a number picks an array's item.
pub fn at_path<'a>(json: &'a str, path: &str) -> Option<&'a str> {
    // A key may itself have dots in it.
    if let Some(value) = get(json, path) {
        return Some(value);
    }
    let mut value = json;
    for step in path.split('.') {
        value = if is_array(value) { entries(value).nth(step.parse().ok()?)?.value } else { get(value, step)? };
    }
    Some(value)
}

/// The text of a string value. Half a surrogate pair, which JSON allows, becomes U+FFFD.
#[inline]
pub fn string(json: &str) -> Option<Cow<'_, str>> {
    let inner = json.strip_prefix('"')?.strip_suffix('"')?;
    if !has_escapes(inner) {
        return Some(inner.into());
    }
    unescape(json).map(Cow::Owned)
}

fn unescape(json: &str) -> Option<String> {
    struct Lossy;
    impl serde::de::Visitor<'_> for Lossy {
        type Value = String;

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("a string")
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
            Ok(str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes).into_owned(), String::from))
        }
    }
    serde::Deserializer::deserialize_bytes(&mut serde_json::Deserializer::from_str(json), Lossy).ok()
}

#[inline]
pub fn has_escapes(string: &str) -> bool {
    // Most strings are keys, which are too short for a vectorised search to pay off.
    if string.len() < 24 { string.bytes().any(|byte| byte == b'\\') } else { string.contains('\\') }
}

pub fn quote(text: &str) -> String {
    serde_json::to_string(text).unwrap_or_default()
}

/// One spelling for all the spellings of a value: sorted keys, no spaces, the fewest escapes, `1` for `1.0`.
pub fn canonical(json: &str) -> String {
    let mut out = String::with_capacity(json.len());
    write_canonical(json, &mut out);
    out
}

pub fn write_canonical(json: &str, out: &mut String) {
    if is_object(json) || is_array(json) {
        write_canonical_entries(json, out);
    } else if let Some(text) = string(json) {
        // Halves of surrogate pairs all read as U+FFFD, and must not make different strings equal.
        if text.contains('\u{fffd}') { out.push_str(json) } else { write_string(text, out) }
    } else if let Some(number) = short_float(json) {
        out.push_str(&number.to_string());
    } else {
        out.push_str(json);
    }
}

fn write_canonical_entries(json: &str, out: &mut String) {
    let mut entries: Vec<_> = entries(json).map(|entry| (entry.key(), entry.value)).collect();
    if is_object(json) {
        // Of two members with one name the last counts. The sort is stable, and `dedup_by` keeps the first.
        entries.reverse();
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        entries.dedup_by(|a, b| a.0 == b.0);
    }
    out.push_str(&json[..1]);
    for (index, (key, value)) in entries.into_iter().enumerate() {
        if index > 0 {
            out.push(',');
        }
        if let Some(key) = key {
            write_string(key, out);
            out.push(':');
        }
        write_canonical(value, out);
    }
    out.push(if is_object(json) { '}' } else { ']' });
}

/// `text` comes from [`string`], which borrows only a text that needs no escapes.
fn write_string(text: Cow<str>, out: &mut String) {
    match text {
        Cow::Borrowed(plain) => out.extend(["\"", plain, "\""]),
        Cow::Owned(text) => out.push_str(&quote(&text)),
    }
}

/// The value of a number with a fraction or an exponent, if it has few enough digits for a float to hold it.
fn short_float(json: &str) -> Option<f64> {
    if json.len() >= 16 || !json.contains(['.', 'e', 'E']) {
        return None;
    }
    json.parse::<f64>().ok().filter(|number| number.is_finite())
}

/// What [`rebuild`] is to do with one entry.
pub enum JsonEdit {
    Keep,
    Drop,
    Value(String),
    /// A new key, and a new value.
    Member(String, String),
}

impl From<Option<String>> for JsonEdit {
    fn from(value: Option<String>) -> JsonEdit {
        value.map_or(JsonEdit::Keep, JsonEdit::Value)
    }
}

/// The object or array with its entries changed. None if all were kept.
pub fn rebuild<'a>(json: &'a str, mut change: impl FnMut(&JsonEntry<'a>) -> JsonEdit) -> Option<String> {
    let mut out = String::from(json.get(..1)?);
    let mut changed = false;
    let mut kept_any = false;
    let mut last_end = 1;
    for entry in entries(json) {
        let JsonEntry { start, end, .. } = entry;
        let separator = if kept_any { json.get(last_end..start)? } else { "" };
        let key_end = entry.key_at + entry.raw_key.len();
        let value_at = end - entry.value.len();
        last_end = end;
        let (key, value): (Cow<str>, Cow<str>) = match change(&entry) {
            JsonEdit::Drop => {
                changed = true;
                continue;
            }
            JsonEdit::Keep => (entry.raw_key.into(), entry.value.into()),
            JsonEdit::Value(value) => (entry.raw_key.into(), value.into()),
            JsonEdit::Member(key, value) => (quote(&key).into(), value.into()),
        };
        changed |= key != entry.raw_key || value != entry.value;
        out.extend([separator, json.get(start..entry.key_at)?, &key, json.get(key_end..value_at)?, &value]);
        kept_any = true;
    }
    out.push_str(json.get(last_end..)?);
    changed.then_some(out)
}

/// The object with one member's value changed. None if it has no such member, or nothing changed.
pub fn update(json: &str, key: &str, mut change: impl FnMut(&str) -> Option<String>) -> Option<String> {
    rebuild(json, |entry| if entry.is(key) { change(entry.value).into() } else { JsonEdit::Keep })
}

/// The object with a member replaced or added.
pub fn set(json: &str, key: &str, value: &str) -> String {
    match get(json, key) {
        Some(_) => update(json, key, |_| Some(value.into())).unwrap_or_else(|| json.into()),
        None => push(json, &format!("{}:{value}", quote(key))),
    }
}

pub fn remove(json: &str, key: &str) -> String {
    rebuild(json, |entry| if entry.is(key) { JsonEdit::Drop } else { JsonEdit::Keep }).unwrap_or_else(|| json.into())
}

/// The array with an item added at its end.
pub fn push(json: &str, item: &str) -> String {
    let last_end = entries(json).last().map_or(1, |last| last.end);
    let (before, after) = json.split_at_checked(last_end).unwrap_or((json, ""));
    let separator = if before.len() > 1 { "," } else { "" };
    format!("{before}{separator}{item}{after}")
}

#[cfg(test)]
pub mod tests {
    use serde_json::Value;

    use super::*;

    /// Valid JSON in as many spellings as it has.
    pub fn random(rng: &mut fastrand::Rng, depth: u32) -> String {
        const SCALARS: [&str; 9] =
            ["1", "-0.50", "1E3", "true", "null", r#""""#, r#""a\"]},\\""#, r#""\u00e9\n""#, r#""é😀""#];
        const KEYS: [&str; 5] = [r#""a""#, r#""b""#, r#""\u0063""#, r#""}\"""#, r#""""#];
        let space = |rng: &mut fastrand::Rng| ["", "", " ", "\r\n\t"][rng.usize(..4)];
        let kind = if depth == 0 { 0 } else { rng.u32(..3) };
        if kind == 0 {
            return SCALARS[rng.usize(..SCALARS.len())].into();
        }
        let entry = |i: usize, rng: &mut fastrand::Rng| {
            let key = if kind == 1 { format!("{}{}:", KEYS[i], space(rng)) } else { String::new() };
            format!("{}{key}{}{}{}", space(rng), space(rng), random(rng, depth - 1), space(rng))
        };
        let inside: Vec<_> = (0..rng.usize(..=KEYS.len())).map(|i| entry(i, rng)).collect();
        let (open, close) = if kind == 1 { ('{', '}') } else { ('[', ']') };
        format!("{open}{}{}{close}", inside.join(","), space(rng))
    }

    fn tree(json: &str) -> Value {
        if is_object(json) {
            entries(json).map(|entry| (entry.key().unwrap().into_owned(), tree(entry.value))).collect()
        } else if is_array(json) {
            entries(json).map(|entry| tree(entry.value)).collect()
        } else {
            string(json).map_or_else(|| serde_json::from_str(json).unwrap(), Value::from)
        }
    }

    #[test]
    fn reads_and_edits_agree_with_serde_on_any_spelling() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..2000 {
            let json = random(&mut rng, 3);
            let value: Value = serde_json::from_str(&json).unwrap();
            assert_eq!(tree(check(&json).unwrap()), value, "{json}");
            assert_eq!(canonical(&json), canonical(&serde_json::to_string_pretty(&value).unwrap()));
            assert_eq!(rebuild(&json, |entry| JsonEdit::Value(entry.value.into())), None);
            if let Value::Object(mut object) = value {
                let key = ["a", "b", "c", "new"][rng.usize(..4)];
                object.remove(key);
                assert_eq!(serde_json::from_str::<Value>(&remove(&json, key)).unwrap(), Value::Object(object.clone()));
                object.insert(key.into(), 7.into());
                assert_eq!(serde_json::from_str::<Value>(&set(&json, key, "7")).unwrap(), Value::Object(object));
            }
        }
    }

    #[test]
    fn an_edit_keeps_every_other_byte() {
        let json = "{ \"big\" : 123456789012345678901234567890 ,\n \"x\": 1, \"s\":\"\\ud83d\\/\" }";
        assert_eq!(set(json, "x", "2"), json.replace(": 1,", ": 2,"));
        assert_eq!(remove(json, "x"), json.replace(" ,\n \"x\": 1", ""));
        assert_eq!(string(get(json, "s").unwrap()).unwrap().chars().last(), Some('/'));
    }

    #[test]
    fn depth_counts_nesting_and_not_brackets() {
        let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
        assert!(check(&nested(128)).is_ok());
        assert_eq!(check(&nested(129)), Err(UnreadReason::TooDeep));
        assert_eq!(check(&nested(1_000_000)), Err(UnreadReason::TooDeep));
        assert!(check(&format!("[\"{}\",{}]", "[".repeat(500), vec!["{}"; 500].join(","))).is_ok());
    }

    #[test]
    fn different_numbers_stay_different() {
        assert_eq!(canonical("1.0"), canonical("1"));
        assert_ne!(canonical("9007199254740993"), canonical("9007199254740992"));
    }
}
