//! The headers that a message came with, in one form for every transport.

use std::borrow::Cow;

/// In the order that they came in. Names are in lower case.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Headers {
    names: String,
    values: Vec<u8>,
    ends: Vec<Offsets>,
}

/// Where one header ends in `Headers::names` and in `Headers::values`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Offsets {
    name: usize,
    value: usize,
}

impl Headers {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let mut start = Offsets::default();
        self.ends.iter().map(move |end| {
            let header = (&self.names[start.name..end.name], &self.values[start.value..end.value]);
            start = *end;
            header
        })
    }

    pub fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        self.iter().filter(move |(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.all(name).next()
    }

    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub fn text(&self, name: &str) -> Option<Cow<'_, str>> {
        self.get(name).map(String::from_utf8_lossy)
    }
}

impl<'a> FromIterator<(&'a str, &'a [u8])> for Headers {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a [u8])>>(all: I) -> Headers {
        let mut headers = Headers {
            names: String::with_capacity(128),
            values: Vec::with_capacity(256),
            ends: Vec::with_capacity(12),
        };
        for (name, value) in all {
            headers.names.push_str(name);
            headers.values.extend_from_slice(value);
            headers.ends.push(Offsets { name: headers.names.len(), value: headers.values.len() });
        }
        headers.names.make_ascii_lowercase();
        headers
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_match_in_any_case_and_values_keep_their_order() {
        let headers: Headers = [("X-A", &b"1"[..]), ("b", b""), ("x-a", b"2")].into_iter().collect();
        assert_eq!(headers.all("X-a").collect::<Vec<_>>(), [b"1", b"2"]);
        assert_eq!(headers.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["x-a", "b", "x-a"]);
        assert_eq!(headers.get("b"), Some(&b""[..]));
        assert!(!headers.has("c"));
    }
}
