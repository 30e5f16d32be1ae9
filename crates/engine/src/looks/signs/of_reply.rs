//! The signs that come from the reply that a fault hid.

use mcpfault_faults::texts;
use mcpfault_protocol::{
    hidden::{ReadScope, SignStrength},
    sameness::{
        kinds::{self, NameHint, ValueShape},
        looks::share_a_stem,
        names,
    },
    verbs::VerbClass,
};
use mcpfault_wire::json;

use super::{MAX_PARTS, MAX_SIGNS, SignFinder, is_uncommon, start_of};
use crate::{
    fingerprint::Scalar,
    looks::records::{Term, each_scalar, tokens},
};

const MIN_CODE_BYTES: usize = 3;
/// Replies say these of a call that went well, whatever it did.
const ROUTINE_STATES: &[&str] = &["ok", "success", "successful", "succeeded", "done", "true", "none"];
/// An id of one of these is that of the write, whatever its tool is called.
const RECEIPTS: &[&str] = &["confirmation", "receipt", "reference", "ref", "transaction", "tracking", "request"];

impl SignFinder<'_> {
    /// Adds the values that the server made.
    pub(super) fn add_reply(&mut self) {
        let mut members = Vec::new();
        let mut note = |name: &str, value: &Scalar| {
            if members.len() < 4 * MAX_SIGNS {
                members.push((name.to_owned(), start_of(&value.text).to_owned()));
            }
        };
        each_scalar(json::get(self.write.result, "structuredContent").unwrap_or_default(), "", &mut note);
        texts(self.write.result, &mut |text| match json::check(&text) {
            Ok(data) => each_scalar(data, "", &mut note),
            Err(_) => note("", &Scalar::of(text.clone())),
        });
        self.add_whole_reply(&members);
        // Beside `refund_id`, a refund's `payment_id` is that of something which was there before.
        let names_what_it_made = members.iter().any(|(name, text)| self.is_its_own_id(name) && !self.was_sent(text));
        members.retain(|(name, _)| !names_what_it_made || !kinds::names_an_id(name) || self.is_its_own_id(name));
        for (name, text) in members.iter().filter(|(name, _)| !kinds::names_a_preexisting_thing(name)) {
            match ValueShape::of(text) {
                ValueShape::Prose => self.add_codes_in(text),
                shape if self.was_sent(text) || shape == ValueShape::Flag => {}
                shape => self.add_member(name, text, shape),
            }
        }
    }

    /// Some tools answer with the record that they changed, such as `{"order_id": "7", "refunds": 1}`.
    fn add_whole_reply(&mut self, members: &[(String, String)]) {
        let says_only_ok = |(name, text): &&(String, String)| {
            [name, text].iter().any(|word| ["ok", "success"].contains(&word.as_str()))
        };
        let members = Vec::from_iter(members.iter().filter(|member| !says_only_ok(member)));
        let (sent, made): (Vec<&(String, String)>, Vec<_>) = members.iter().partition(|(_, text)| self.was_sent(text));
        let is_a_record = members.len() <= MAX_PARTS && members.iter().all(|(name, _)| !name.is_empty());
        let Some((_, clue)) = sent.first() else { return };
        if !is_a_record || made.is_empty() {
            return;
        }
        let terms = members.iter().flat_map(|(name, text)| match ValueShape::of(text) {
            ValueShape::Number | ValueShape::Flag if !kinds::names_an_id(name) => {
                vec![Term::Member(name, text).digest(self.key)]
            }
            _ => self.terms_of(text),
        });
        self.add(clue, terms.collect(), ReadScope::Looks, SignStrength::Shows);
    }

    fn add_member(&mut self, name: &str, text: &str, shape: ValueShape) {
        let is_an_id = kinds::names_an_id(name) || kinds::hint(name, &self.act) == NameHint::RequestId;
        let is_a_state = names::words(name).last().is_none_or(|last| last == "status" || last == "state");
        let weight = if self.is_its_own_id(name) { SignStrength::Shows } else { SignStrength::Suggests };
        match shape {
            ValueShape::Word if is_a_state && !ROUTINE_STATES.contains(&text.to_lowercase().as_str()) => {
                self.add_beside_an_object(Term::Token(text).digest(self.key));
            }
            ValueShape::Code if text.len() >= MIN_CODE_BYTES => {
                self.add(text, self.terms_of(text), if is_an_id { ReadScope::Any } else { ReadScope::Looks }, weight);
            }
            ValueShape::Number if is_an_id => {
                self.add(text, vec![Term::Member(name, text).digest(self.key)], ReadScope::Looks, weight);
                self.add(text, self.terms_of(text), ReadScope::OfTheSameKind, SignStrength::Suggests);
            }
            ValueShape::Number if is_uncommon(text) => self.add(text, self.terms_of(text), ReadScope::Looks, weight),
            ValueShape::Number if !is_a_count_of_rows(text) => {
                self.add_beside_an_object(Term::Member(name, text).digest(self.key));
            }
            _ => {}
        }
    }

    /// Whether a member of the reply is the id of what the write made, or of the write itself.
    fn is_its_own_id(&self, name: &str) -> bool {
        let is_of_the_write = |word: &String| {
            RECEIPTS.contains(&word.as_str()) || self.act.words().iter().any(|own| share_a_stem(own, word))
        };
        let thing = kinds::thing_named_by(name).unwrap_or_default();
        let makes_a_thing =
            ![VerbClass::Edits, VerbClass::Removes, VerbClass::Decides].iter().any(|act| self.act.does(*act));
        kinds::names_an_id(name)
            && makes_a_thing
            && (thing.is_empty() || names::words(name).iter().any(is_of_the_write))
    }

    fn add_codes_in(&mut self, prose: &str) {
        let mut before = "";
        for token in tokens(prose) {
            let is_an_id = kinds::names_an_id(before) || prose.contains(&format!("#{token}"));
            let is_new = !self.was_sent(token) && !kinds::names_a_preexisting_thing(before);
            let has_a_digit = token.contains(|letter: char| letter.is_ascii_digit());
            // In "Charged to card C-42", the code is that of something which was there before.
            let is_its_own = is_an_id || self.is_its_own_id(&format!("{before}_id"));
            let weight = if is_its_own { SignStrength::Shows } else { SignStrength::Suggests };
            match ValueShape::of(token) {
                ValueShape::Code if is_new && has_a_digit && token.len() >= MIN_CODE_BYTES && !token.contains(':') => {
                    self.add(token, self.terms_of(token), ReadScope::Any, weight);
                }
                ValueShape::Number if is_new && (is_an_id || is_uncommon(token)) => {
                    self.add(token, self.terms_of(token), ReadScope::Looks, weight);
                }
                ValueShape::Number if is_new && !is_a_count_of_rows(token) => {
                    self.add_beside_an_object(Term::Token(token).digest(self.key));
                }
                _ => {}
            }
            before = token;
        }
    }
}

fn is_a_count_of_rows(number: &str) -> bool {
    number == "0" || number == "1"
}
