//! Sorts an argument into a kind, by the shape of its name and of its value.

use serde::{Deserialize, Serialize};

use super::{
    names::{self, ToolName},
    vocabulary::{
        ATTEMPTS, ATTEMPTS_OR_THINGS, CHOICES, CONTENTS, COUNTERS, DESCRIPTIONS, IDENTIFYING, IDENTIFYING_ENDINGS,
        INVENTABLE_NAMES, MONEY, NONCES, NOTES, OBJECTS, ORDERED, PREEXISTING_THINGS, RANKS, REASON_ENDINGS, REASONS,
        SENDING_TIMES,
    },
    words::is_written_without_spaces,
};

/// From the kind whose change says least to the one whose change says most. Where two calls give an argument two kinds,
/// the lesser counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    /// Made afresh for each attempt: a request id, a nonce, the time of sending.
    Fresh,
    /// Prose beside the point of the call.
    Remark,
    /// Prose that is the point of the call, or anything of no clear kind.
    Content,
    /// An amount, a flag, a date, or one of a few words.
    Choice,
    /// What the call acts on.
    Object,
}

impl Kind {
    /// Whether a change to an argument of this kind changes what the call asks for.
    pub fn matters(self) -> bool {
        self >= Kind::Content
    }

    pub fn describe(self) -> &'static str {
        match self {
            Kind::Fresh => "made afresh",
            Kind::Remark => "remark",
            Kind::Content => "content",
            Kind::Choice => "amount or choice",
            Kind::Object => "object",
        }
    }
}

/// What an argument's name says of it. Some names are settled only by the value, or by the other arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hint {
    Is(Kind),
    /// A remark, unless it is all that the call has to say.
    Reason,
    /// A remark beside an amount, but the content of a tool that only takes text.
    Note,
    /// A remark if its words mostly stay, since it may be all that tells two items of one price apart.
    Description,
    /// Made afresh beside an object. Otherwise it is the object.
    RequestId,
    TimeOfSending,
    Nothing,
}

/// Whether the list has this word, or its singular.
fn is_listed(list: &[&str], word: &str) -> bool {
    list.contains(&word) || list.contains(&names::singular(word))
}

/// What an argument's name says of its kind, read beside the name of its tool.
pub fn hint(name: &str, tool: &ToolName) -> Hint {
    let words = names::words(name);
    let (Some(first), Some(last)) = (words.first(), words.last()) else { return Hint::Nothing };
    let whole = words.concat();
    // A tool that resolves an alert names it by its `dedup_key`.
    let is_a_nonce = |word: &String| NONCES.contains(&word.as_str()) && !(word == "dedup" && tool.decides());
    if words.iter().any(is_a_nonce) || (COUNTERS.contains(&whole.as_str()) && !tool.edits()) {
        return Hint::Is(Kind::Fresh);
    }
    if SENDING_TIMES.contains(&whole.as_str()) {
        return Hint::TimeOfSending;
    }
    // Romance languages put the head of a name first: `id_pedido`, `motivo_reembolso`.
    let ends = [last, first];
    let ends_in_a_reason = REASON_ENDINGS.iter().any(|ending| last.ends_with(ending));
    if is_listed(REASONS, last) || ends_in_a_reason || (is_listed(REASONS, first) && last != "id") {
        let is_the_point = ends.iter().any(|word| is_listed(REASONS, word) && tool.mentions(word));
        return if is_the_point { Hint::Is(Kind::Content) } else { Hint::Reason };
    }
    let leads_with_id = ["id", "ref", "numero", "codigo"].contains(&first.as_str());
    if is_listed(IDENTIFYING, last) || leads_with_id || ends_as_an_id(last) {
        return hint_of_id(&words, tool);
    }
    if is_listed(NOTES, last) {
        return if tool.mentions(last) { Hint::Is(Kind::Content) } else { Hint::Note };
    }
    if is_listed(DESCRIPTIONS, last) {
        return if tool.mentions(last) { Hint::Is(Kind::Content) } else { Hint::Description };
    }
    if is_listed(OBJECTS, last) {
        Hint::Is(Kind::Object)
    } else if is_listed(CHOICES, last) {
        Hint::Is(Kind::Choice)
    } else if is_listed(CONTENTS, last) {
        Hint::Is(Kind::Content)
    } else {
        Hint::Nothing
    }
}

/// An id may be that of this very attempt, and not of a thing that the tool acts on.
fn hint_of_id(words: &[String], tool: &ToolName) -> Hint {
    let is_made_by_client = match words {
        [client, token] => client == "client" && ["token", "ref", "reference"].contains(&token.as_str()),
        [client, what, _] => client == "client" && !is_listed(OBJECTS, what),
        _ => false,
    };
    // `pull_request_id` names a thing. To `issue_refund`, `refund_request_id` does not.
    let qualifies_a_thing = |word: &String| {
        let known = [ATTEMPTS, IDENTIFYING, &["client", "x", "unique", "tool", "api", "de", "external"]];
        let is_the_tools_own = tool.mentions(word) && !tool.decides();
        !is_the_tools_own && !known.iter().any(|list| list.contains(&word.as_str()))
    };
    let is_of_an_attempt =
        words.iter().any(|word| ATTEMPTS.contains(&word.as_str())) && !words.iter().any(qualifies_a_thing);
    let is_acted_on = words.iter().any(|word| !is_listed(IDENTIFYING, word) && tool.acts_on(word));
    if !(is_made_by_client || is_of_an_attempt) || (is_acted_on && !tool.creates()) {
        Hint::Is(Kind::Object)
    } else if matches!(words, [what, _] if ATTEMPTS_OR_THINGS.contains(&what.as_str())) {
        Hint::Is(Kind::Content)
    } else {
        Hint::RequestId
    }
}

/// What kind of thing an object's name stands for. None for a list, since two that differ may still have an item in
/// common, and for an address, which is of another sort for each tool.
pub fn thing_named_by(path: &str) -> Option<String> {
    let name = names::leaf(path);
    let is_list = path.contains("[]") || names::singular(name) != name;
    if is_list || name == "to" || name == "recipient" {
        return None;
    }
    let mut words = names::words(name);
    if words.len() > 1 || words == ["id"] {
        words.retain(|word| !is_listed(IDENTIFYING, word));
    }
    Some(words.concat())
}

/// Whether a name says that its value is an id, as `order_id` and `ref` do, and `path` and `to` do not.
pub fn names_an_id(name: &str) -> bool {
    let words = names::words(names::leaf(name));
    words.iter().any(|word| is_listed(IDENTIFYING, word)) || words.last().is_some_and(|last| ends_as_an_id(last))
}

fn ends_as_an_id(word: &str) -> bool {
    IDENTIFYING_ENDINGS.iter().any(|ending| word.ends_with(ending))
}

pub fn names_money(name: &str) -> bool {
    names::words(name).iter().any(|word| is_listed(MONEY, word))
}

/// Whether a name is that of a person or a place, which is there before any write that concerns it.
pub fn names_a_standing_thing(name: &str) -> bool {
    names::words(name).iter().any(|word| is_listed(PREEXISTING_THINGS, word))
}

/// Whether a number of this name says how much.
pub fn is_an_amount(name: &str) -> bool {
    names::words(name).last().is_none_or(|last| !is_listed(RANKS, last))
}

/// Whether prose under this name of an object may be the model's own wording.
pub fn may_be_coined(name: &str) -> bool {
    names::words(name).last().is_some_and(|last| is_listed(INVENTABLE_NAMES, last))
}

/// Whether the model may have thought this object up, as it may a `transaction_id`, the code `tier_2`, or the name of
/// what it creates. An address is that of something in the world.
pub fn may_be_made_up(name: &str, hint: Hint, value: &str, tool: &ToolName) -> bool {
    let is_a_bare_code = hint == Hint::Nothing && !value.contains(['@', '/', '\\']);
    names_an_id(name) || is_a_bare_code || (tool.creates() && may_be_coined(name))
}

/// Whether the order of this list's items is part of what is asked.
pub fn keeps_order(name: &str, tool: &ToolName) -> bool {
    tool.has_any(ORDERED) || names::words(name).iter().any(|word| ORDERED.contains(&word.as_str()))
}

/// What a value looks like.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Shape {
    Flag,
    Number,
    Date,
    /// One plain word, or nothing.
    Word,
    /// `BK-4471`, `QXZKLM`, an address for mail, a path, a URL.
    Code,
    Prose,
}

impl Shape {
    pub fn of(text: &str) -> Shape {
        let has_digit = text.contains(|letter: char| letter.is_ascii_digit());
        let is_numeric = |letter: char| letter.is_ascii_digit() || "+-.,$€£¥%".contains(letter);
        let unspaced_letters = text.chars().take(40).filter(|letter| is_written_without_spaces(*letter)).count();
        let is_capitals = text.len() >= 5 && text.bytes().all(|byte| byte.is_ascii_uppercase());
        if text == "true" || text == "false" {
            Shape::Flag
        } else if begins_with_a_date(text) {
            Shape::Date
        } else if has_digit && text.chars().all(is_numeric) {
            Shape::Number
        } else if text.contains(char::is_whitespace) || unspaced_letters >= 5 {
            Shape::Prose
        } else if has_digit || is_capitals || text.contains(['@', '/', '\\', '#']) {
            Shape::Code
        } else {
            Shape::Word
        }
    }

    /// The kind of an argument whose name says nothing. A plain word is a choice with or without a schema to say so, and
    /// so a pod that has seen no schema agrees with one that has.
    pub fn kind(self) -> Kind {
        match self {
            Shape::Flag | Shape::Number | Shape::Date | Shape::Word => Kind::Choice,
            Shape::Code => Kind::Object,
            Shape::Prose => Kind::Content,
        }
    }
}

fn begins_with_a_date(text: &str) -> bool {
    let fits = |(byte, wanted): (u8, u8)| if wanted == b'0' { byte.is_ascii_digit() } else { byte == wanted };
    (10..=40).contains(&text.len()) && text.bytes().zip(*b"0000-00-00").all(fits)
}

/// The kind of a value in a result, or of an argument apart from the others.
pub fn kind_alone(hint: Hint, shape: Shape) -> Kind {
    match (hint, shape) {
        (Hint::Is(Kind::Fresh), _) => Kind::Fresh,
        (_, Shape::Flag) => Kind::Choice,
        (Hint::Reason | Hint::Note | Hint::Description, Shape::Number | Shape::Date) => Kind::Choice,
        (Hint::Note | Hint::Description, Shape::Code) => Kind::Content,
        (Hint::Is(Kind::Object), Shape::Date) => Kind::Choice,
        (Hint::Is(kind), _) => kind,
        (Hint::Reason | Hint::Note | Hint::Description, _) => Kind::Remark,
        (Hint::RequestId | Hint::TimeOfSending, _) => Kind::Fresh,
        (Hint::Nothing, shape) => shape.kind(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_read_beside_its_tools() {
        let [object, content, fresh] = [Kind::Object, Kind::Content, Kind::Fresh].map(Hint::Is);
        for (tool, name, wanted) in [
            ("pay", "invoiceRef", object),
            ("pay", "id_factura", object),
            ("pay", "Rechnungsnummer", object),
            ("pay", "注文番号", object),
            ("pay", "client_id", object),
            ("pay", "paid", Hint::Nothing),
            ("pay", "requestId", Hint::RequestId),
            ("pay", "clientMutationId", Hint::RequestId),
            ("request_payout", "request_id", Hint::RequestId),
            ("place_order", "client_order_id", Hint::RequestId),
            ("cancel_order", "client_order_id", object),
            ("close_request", "request_id", object),
            ("issue_payout", "payout_request_id", Hint::RequestId),
            ("pay", "client_account_id", object),
            ("merge", "pull_request_id", object),
            ("pay", "Idempotency-Key", fresh),
            ("pay", "sentAt", Hint::TimeOfSending),
            ("pay", "reasonCode", Hint::Reason),
            ("pay", "motivo_pago", Hint::Reason),
            ("set_reason", "reason", content),
            ("pay", "internal_notes", Hint::Note),
            ("addComment", "comment", content),
            ("notify", "htmlBody", content),
        ] {
            assert_eq!(hint(name, &ToolName::new(tool)), wanted, "{tool} {name}");
        }
    }

    #[test]
    fn a_value_has_a_shape() {
        for (text, wanted) in [
            ("true", Shape::Flag),
            ("-12.5", Shape::Number),
            ("2031-04-05 10:00", Shape::Date),
            ("closed", Shape::Word),
            ("東京", Shape::Word),
            ("ZRHOSL", Shape::Code),
            ("inv_88", Shape::Code),
            ("kim@example.org", Shape::Code),
            ("left at the door", Shape::Prose),
            ("配送が遅れたため", Shape::Prose),
        ] {
            assert_eq!(Shape::of(text), wanted, "{text}");
        }
    }
}
