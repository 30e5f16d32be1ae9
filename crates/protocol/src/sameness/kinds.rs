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
pub enum ArgumentKind {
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

impl ArgumentKind {
    /// Whether a change to an argument of this kind changes what the call asks for.
    pub fn matters(self) -> bool {
        self >= ArgumentKind::Content
    }

    pub fn describe(self) -> &'static str {
        match self {
            ArgumentKind::Fresh => "made afresh",
            ArgumentKind::Remark => "remark",
            ArgumentKind::Content => "content",
            ArgumentKind::Choice => "amount or choice",
            ArgumentKind::Object => "object",
        }
    }
}

/// What an argument's name says of it. Some names are settled only by the value, or by the other arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NameHint {
    Is(ArgumentKind),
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
pub fn hint(name: &str, tool: &ToolName) -> NameHint {
    let words = names::words(name);
    let (Some(first), Some(last)) = (words.first(), words.last()) else { return NameHint::Nothing };
    let whole = words.concat();
    // A tool that resolves an alert names it by its `dedup_key`.
    let is_a_nonce = |word: &String| NONCES.contains(&word.as_str()) && !(word == "dedup" && tool.decides());
    if words.iter().any(is_a_nonce) || (COUNTERS.contains(&whole.as_str()) && !tool.edits()) {
        return NameHint::Is(ArgumentKind::Fresh);
    }
    if SENDING_TIMES.contains(&whole.as_str()) {
        return NameHint::TimeOfSending;
    }
    // Romance languages put the head of a name first: `id_pedido`, `motivo_reembolso`.
    let ends = [last, first];
    let ends_in_a_reason = REASON_ENDINGS.iter().any(|ending| last.ends_with(ending));
    if is_listed(REASONS, last) || ends_in_a_reason || (is_listed(REASONS, first) && last != "id") {
        let is_the_point = ends.iter().any(|word| is_listed(REASONS, word) && tool.mentions(word));
        return if is_the_point { NameHint::Is(ArgumentKind::Content) } else { NameHint::Reason };
    }
    let leads_with_id = ["id", "ref", "numero", "codigo"].contains(&first.as_str());
    if is_listed(IDENTIFYING, last) || leads_with_id || ends_as_an_id(last) {
        return hint_of_id(&words, tool);
    }
    if is_listed(NOTES, last) {
        return if tool.mentions(last) { NameHint::Is(ArgumentKind::Content) } else { NameHint::Note };
    }
    if is_listed(DESCRIPTIONS, last) {
        return if tool.mentions(last) { NameHint::Is(ArgumentKind::Content) } else { NameHint::Description };
    }
    if is_listed(OBJECTS, last) {
        NameHint::Is(ArgumentKind::Object)
    } else if is_listed(CHOICES, last) {
        NameHint::Is(ArgumentKind::Choice)
    } else if is_listed(CONTENTS, last) {
        NameHint::Is(ArgumentKind::Content)
    } else {
        NameHint::Nothing
    }
}

/// An id may be that of this very attempt, and not of a thing that the tool acts on.
fn hint_of_id(words: &[String], tool: &ToolName) -> NameHint {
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
        NameHint::Is(ArgumentKind::Object)
    } else if matches!(words, [what, _] if ATTEMPTS_OR_THINGS.contains(&what.as_str())) {
        NameHint::Is(ArgumentKind::Content)
    } else {
        NameHint::RequestId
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
pub fn names_a_preexisting_thing(name: &str) -> bool {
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
pub fn may_be_made_up(name: &str, hint: NameHint, value: &str, tool: &ToolName) -> bool {
    let is_a_bare_code = hint == NameHint::Nothing && !value.contains(['@', '/', '\\']);
    names_an_id(name) || is_a_bare_code || (tool.creates() && may_be_coined(name))
}

/// Whether the order of this list's items is part of what is asked.
pub fn keeps_order(name: &str, tool: &ToolName) -> bool {
    tool.has_any(ORDERED) || names::words(name).iter().any(|word| ORDERED.contains(&word.as_str()))
}

/// What a value looks like.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ValueShape {
    Flag,
    Number,
    Date,
    /// One plain word, or nothing.
    Word,
    /// `BK-4471`, `QXZKLM`, an address for mail, a path, a URL.
    Code,
    Prose,
}

impl ValueShape {
    pub fn of(text: &str) -> ValueShape {
        let has_digit = text.contains(|letter: char| letter.is_ascii_digit());
        let is_numeric = |letter: char| letter.is_ascii_digit() || "+-.,$€£¥%".contains(letter);
        let unspaced_letters = text.chars().take(40).filter(|letter| is_written_without_spaces(*letter)).count();
        let is_capitals = text.len() >= 5 && text.bytes().all(|byte| byte.is_ascii_uppercase());
        if text == "true" || text == "false" {
            ValueShape::Flag
        } else if begins_with_a_date(text) {
            ValueShape::Date
        } else if has_digit && text.chars().all(is_numeric) {
            ValueShape::Number
        } else if text.contains(char::is_whitespace) || unspaced_letters >= 5 {
            ValueShape::Prose
        } else if has_digit || is_capitals || text.contains(['@', '/', '\\', '#']) {
            ValueShape::Code
        } else {
            ValueShape::Word
        }
    }

    /// The kind of an argument whose name says nothing. A plain word is a choice with or without a schema to say so, and
    /// so a pod that has seen no schema agrees with one that has.
    pub fn kind(self) -> ArgumentKind {
        match self {
            ValueShape::Flag | ValueShape::Number | ValueShape::Date | ValueShape::Word => ArgumentKind::Choice,
            ValueShape::Code => ArgumentKind::Object,
            ValueShape::Prose => ArgumentKind::Content,
        }
    }
}

fn begins_with_a_date(text: &str) -> bool {
    let fits = |(byte, wanted): (u8, u8)| if wanted == b'0' { byte.is_ascii_digit() } else { byte == wanted };
    (10..=40).contains(&text.len()) && text.bytes().zip(*b"0000-00-00").all(fits)
}

/// The kind of a value in a result, or of an argument apart from the others.
pub fn kind_without_context(hint: NameHint, shape: ValueShape) -> ArgumentKind {
    match (hint, shape) {
        (NameHint::Is(ArgumentKind::Fresh), _) => ArgumentKind::Fresh,
        (_, ValueShape::Flag) => ArgumentKind::Choice,
        (NameHint::Reason | NameHint::Note | NameHint::Description, ValueShape::Number | ValueShape::Date) => {
            ArgumentKind::Choice
        }
        (NameHint::Note | NameHint::Description, ValueShape::Code) => ArgumentKind::Content,
        (NameHint::Is(ArgumentKind::Object), ValueShape::Date) => ArgumentKind::Choice,
        (NameHint::Is(kind), _) => kind,
        (NameHint::Reason | NameHint::Note | NameHint::Description, _) => ArgumentKind::Remark,
        (NameHint::RequestId | NameHint::TimeOfSending, _) => ArgumentKind::Fresh,
        (NameHint::Nothing, shape) => shape.kind(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_read_beside_its_tools() {
        let [object, content, fresh] =
            [ArgumentKind::Object, ArgumentKind::Content, ArgumentKind::Fresh].map(NameHint::Is);
        for (tool, name, wanted) in [
            ("pay", "invoiceRef", object),
            ("pay", "id_factura", object),
            ("pay", "Rechnungsnummer", object),
            ("pay", "注文番号", object),
            ("pay", "client_id", object),
            ("pay", "paid", NameHint::Nothing),
            ("pay", "requestId", NameHint::RequestId),
            ("pay", "clientMutationId", NameHint::RequestId),
            ("request_payout", "request_id", NameHint::RequestId),
            ("place_order", "client_order_id", NameHint::RequestId),
            ("cancel_order", "client_order_id", object),
            ("close_request", "request_id", object),
            ("issue_payout", "payout_request_id", NameHint::RequestId),
            ("pay", "client_account_id", object),
            ("merge", "pull_request_id", object),
            ("pay", "Idempotency-Key", fresh),
            ("pay", "sentAt", NameHint::TimeOfSending),
            ("pay", "reasonCode", NameHint::Reason),
            ("pay", "motivo_pago", NameHint::Reason),
            ("set_reason", "reason", content),
            ("pay", "internal_notes", NameHint::Note),
            ("addComment", "comment", content),
            ("notify", "htmlBody", content),
        ] {
            assert_eq!(hint(name, &ToolName::new(tool)), wanted, "{tool} {name}");
        }
    }

    #[test]
    fn a_value_has_a_shape() {
        for (text, wanted) in [
            ("true", ValueShape::Flag),
            ("-12.5", ValueShape::Number),
            ("2031-04-05 10:00", ValueShape::Date),
            ("closed", ValueShape::Word),
            ("東京", ValueShape::Word),
            ("ZRHOSL", ValueShape::Code),
            ("inv_88", ValueShape::Code),
            ("kim@example.org", ValueShape::Code),
            ("left at the door", ValueShape::Prose),
            ("配送が遅れたため", ValueShape::Prose),
        ] {
            assert_eq!(ValueShape::of(text), wanted, "{text}");
        }
    }
}
