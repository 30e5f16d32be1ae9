//! Finds the middle of the last string of a tool call's arguments, and what lies on each side of it.

use super::{call_counter::CallCounter, event::CallPiece};
use crate::{json, outline::Part, reader::string_end};

/// Where an answer is to end.
#[derive(Clone, Debug, PartialEq)]
pub struct Cut {
    /// Which of its calls, from 0.
    pub call: usize,
    /// That call's arguments, as far as they go.
    pub kept: String,
    /// The same, with the open string and all around it closed.
    pub mended: String,
}

impl Cut {
    /// None unless the arguments are JSON with a string in it that is long enough to halve.
    pub fn in_last_string(call: usize, arguments: &str) -> Option<Cut> {
        json::check(arguments).ok()?;
        let mut last = None;
        scan(arguments, |start, end, closers| {
            if let Some(middle) = middle_of(&arguments[start..end]) {
                last = Some((start + middle, closers.to_owned()));
            }
        });
        let (length, closers) = last?;
        let kept = &arguments[..length];
        Some(Cut { call, kept: kept.into(), mended: close(kept, &closers) })
    }

    /// For arguments that a provider has itself cut off inside a string.
    pub fn found_in(call: usize, arguments: &str) -> Option<Cut> {
        let closers = scan(arguments, |_, _, _| {})?;
        let mended = close(arguments, &closers);
        json::check(&mended).is_ok().then(|| Cut { call, kept: arguments.into(), mended })
    }
}

fn close(kept: &str, closers: &str) -> String {
    format!("{kept}\"{}", String::from_iter(closers.chars().rev()))
}

/// Visits each string that is a value, with the brackets that would close what is open around it, outermost first. If the
/// text ends inside a string, it gives those brackets.
fn scan(text: &str, mut visit: impl FnMut(usize, usize, &str)) -> Option<String> {
    let mut closers = String::new();
    let mut at = 0;
    while let Some(byte) = text.as_bytes().get(at) {
        match byte {
            b'{' => closers.push('}'),
            b'[' => closers.push(']'),
            b'}' | b']' => _ = closers.pop(),
            b'"' => {
                let Some(end) = string_end(text.as_bytes(), at) else { return Some(closers) };
                if !text[end..].trim_start().starts_with(':') {
                    visit(at, end, &closers);
                }
                at = end;
                continue;
            }
            _ => {}
        }
        at += 1;
    }
    None
}

/// An offset near the middle of a JSON string, with some of its text on each side and no character split.
fn middle_of(string: &str) -> Option<usize> {
    let text = json::string(string)?;
    let middle = string.len() / 2;
    let earliest = middle.saturating_sub(12).max(2);
    (earliest..(middle + 12).min(string.len() - 1))
        .filter(|at| string.is_char_boundary(*at))
        .filter(|at| {
            let half = format!("{}\"", &string[..*at]);
            let kept = json::check(&half).ok().and_then(json::string);
            // A framework may trim what it has mended.
            kept.is_some_and(|kept| {
                text.starts_with(&*kept) && kept.len() < text.len() && !kept.ends_with(char::is_whitespace)
            })
        })
        .min_by_key(|at| at.abs_diff(middle))
}

/// Where a part of an answer lies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Before,
    /// It is the call that is cut, or a piece of it.
    Cut,
    After,
}

/// Follows an answer from its first call on, for a format to edit each part of it.
pub struct Cutter<'a> {
    cut: &'a Cut,
    is_flagged: bool,
    calls: CallCounter,
    /// The place in the stream of the call that is cut, once that has begun.
    index: Option<u64>,
    has_met_the_call: bool,
    /// How many bytes of `cut.kept` have gone out.
    sent: usize,
    is_in_a_break: bool,
}

impl<'a> Cutter<'a> {
    /// For an answer that ends as if the model had stopped. `is_flagged`: it says that it met its output limit.
    pub fn at_limit(cut: &'a Cut, is_flagged: bool) -> Cutter<'a> {
        let calls = CallCounter::default();
        Cutter { cut, is_flagged, calls, index: None, has_met_the_call: false, sent: 0, is_in_a_break: false }
    }

    /// For a stream that breaks at the cut, and so gives no reason for its end.
    pub fn at_break(cut: &'a Cut) -> Cutter<'a> {
        Cutter { is_in_a_break: true, ..Cutter::at_limit(cut, false) }
    }

    /// Whether all that is kept of the arguments has gone out.
    pub fn is_spent(&self) -> bool {
        self.sent == self.cut.kept.len()
    }

    pub(super) fn rewound(&self) -> Cutter<'a> {
        Cutter::at_limit(self.cut, self.is_flagged)
    }

    pub(super) fn is_flagged(&self) -> bool {
        self.is_flagged
    }

    pub(super) fn side_of(&mut self, piece: &CallPiece) -> Side {
        let Some(number) = self.calls.number_of(piece) else { return self.side_between_calls() };
        match number.cmp(&self.cut.call) {
            std::cmp::Ordering::Less => Side::Before,
            std::cmp::Ordering::Greater => Side::After,
            std::cmp::Ordering::Equal => {
                self.has_met_the_call = true;
                self.index = piece.index;
                Side::Cut
            }
        }
    }

    /// For an event that gives only its place in the stream.
    pub(super) fn side_at(&self, index: u64) -> Side {
        match self.index {
            Some(own) if index == own => Side::Cut,
            Some(own) if index > own => Side::After,
            _ => Side::Before,
        }
    }

    /// For a part that is no call.
    pub(super) fn side_between_calls(&self) -> Side {
        if self.has_met_the_call { Side::After } else { Side::Before }
    }

    /// As JSON, what is left of a piece of the call that is cut. An object cannot be left open, so it is mended.
    pub(super) fn arguments_of(&mut self, piece: &CallPiece) -> String {
        if json::is_object(piece.arguments.json()) {
            self.sent = self.cut.kept.len();
            return self.cut.mended.clone();
        }
        let rest = &self.cut.kept[self.sent..];
        let kept = &rest[..rest.floor_char_boundary(piece.arguments.text().len())];
        self.sent += kept.len();
        json::quote(kept)
    }

    /// All that is kept of the arguments, as a JSON string.
    pub(super) fn kept_text(&self) -> String {
        json::quote(&self.cut.kept)
    }

    /// As JSON, what takes the place of the reason that an answer gives for its end. None leaves it as it is.
    pub(super) fn ending(&self, reason: Part, mark: &str) -> Option<String> {
        if reason.word().is_empty() {
            None
        } else if self.is_in_a_break {
            Some("null".into())
        } else {
            self.is_flagged.then(|| json::quote(mark))
        }
    }
}

/// An object with the items of one of its lists changed. An item for which `change` gives None is left out.
pub(super) fn with_items<'a>(object: Part<'a>, key: &str, change: impl FnMut(Part<'a>) -> Option<String>) -> String {
    let list = object.get(key);
    if !list.is_array() {
        return object.json().into();
    }
    let items = Vec::from_iter(list.items().filter_map(change));
    json::set(object.json(), key, &format!("[{}]", items.join(",")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cut_falls_in_the_middle_of_the_last_string() {
        let table = [
            (r#"{"path":"a.md","text":"abcdef"}"#, Some(r#"{"path":"a.md","text":"abc"}"#)),
            (r#"{"id":"A-1234","cents":50}"#, Some(r#"{"id":"A-1"}"#)),
            (r#"{"to":[{"name":"Ada Lo"}],"x":"y"}"#, Some(r#"{"to":[{"name":"Ada"}]}"#)),
            (r#"{"text":"ab cde"}"#, Some(r#"{"text":"ab"}"#)),
            (r#"{"text":"\ud83d\ude00\ud83d\ude00"}"#, Some(r#"{"text":"\ud83d\ude00"}"#)),
            (r#"{"long key":1}"#, None),
            (r#"{"text":"abcd"#, None),
        ];
        for (arguments, mended) in table {
            assert_eq!(Cut::in_last_string(0, arguments).map(|cut| cut.mended).as_deref(), mended, "{arguments}");
        }
    }

    #[test]
    fn any_cut_is_an_open_prefix_that_can_be_found_again() {
        let mut rng = fastrand::Rng::with_seed(8);
        let mut cuts = 0;
        for _ in 0..2000 {
            let arguments = json::tests::random(&mut rng, 3);
            let Some(cut) = Cut::in_last_string(0, &arguments) else { continue };
            assert!(arguments.starts_with(&cut.kept) && json::check(&cut.kept).is_err(), "{arguments}");
            assert_eq!(Cut::found_in(0, &cut.kept), Some(cut));
            cuts += 1;
        }
        assert!(cuts > 500);
    }
}
