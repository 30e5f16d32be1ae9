//! Works out what a read's result would hold once a write has taken effect, and would not have held before.

use std::{cell::OnceCell, sync::Arc};

use mcpfault_faults::texts;
use mcpfault_protocol::{
    digest::{Digest, HashKey},
    hidden::{Reads, Sign},
    sameness::{
        Kind,
        kinds::{self, Hint, Shape},
        names::{self, ToolName},
    },
    verbs::Act,
};
use mcpfault_wire::{envelope::Message, json};

use super::records::{Records, Term, each_scalar, tokens};
use crate::{access::Deed, context::recent::Recent, fingerprint::Scalar};

const MAX_SIGNS: usize = 24;
/// Of a write's objects, its choices and the words of a text, only the first so many are looked for.
const MAX_PARTS: usize = 8;
/// A text of so many words is unlikely to be in any result by chance.
const TELLING_WORDS: usize = 4;
const MIN_CODE_BYTES: usize = 3;
/// Replies say these of a call that went well, whatever it did.
const ROUTINE_STATES: &[&str] = &["ok", "success", "successful", "succeeded", "done", "true", "none"];

pub struct Write<'a> {
    pub tool: &'a str,
    pub deed: Option<&'a Deed>,
    /// These two are JSON.
    pub arguments: &'a str,
    pub result: &'a str,
    /// The results that the agent had had by then.
    pub earlier: &'a [Arc<Recent>],
}

/// A value in a write's arguments.
struct Value {
    name: String,
    text: String,
    shape: Shape,
    kind: Kind,
}

struct Signs<'a> {
    write: &'a Write<'a>,
    key: HashKey,
    /// The tool's name, or the action's where its tool does many things.
    act: ToolName,
    values: Vec<Value>,
    /// Those of each earlier result, once they have been needed.
    earlier: Vec<OnceCell<Records>>,
    found: Vec<Sign>,
}

pub fn of(write: &Write, key: HashKey) -> Vec<Sign> {
    let tool = ToolName::new(write.tool);
    let values = values_in(write.arguments, &tool, write.deed);
    let act = match write.deed {
        Some(Deed::Action(action)) => action.clone(),
        _ => tool,
    };
    let earlier = write.earlier.iter().map(|_| OnceCell::new()).collect();
    let mut signs = Signs { write, key, act, values, earlier, found: Vec::new() };
    match write.deed {
        Some(Deed::Sql(sql)) => signs.add_literals(&sql.literals, sql.deletes),
        _ => {
            signs.add_content();
            signs.add_choices();
            signs.add_outcome();
        }
    }
    signs.add_reply();
    signs.found
}

fn values_in(arguments: &str, tool: &ToolName, deed: Option<&Deed>) -> Vec<Value> {
    let mut values = Vec::new();
    each_scalar(arguments, "", &mut |name, value| {
        let is_the_action =
            matches!(deed, Some(Deed::Action(action)) if action.words() == names::words(start_of(&value.text)));
        if values.len() < 4 * MAX_PARTS && !value.text.is_empty() && !is_the_action {
            let kind = kinds::kind_alone(kinds::hint(name, tool), value.shape);
            values.push(Value { name: name.into(), text: start_of(&value.text).into(), shape: value.shape, kind });
        }
    });
    values
}

fn start_of(text: &str) -> &str {
    &text[..text.floor_char_boundary(512)]
}

impl Signs<'_> {
    /// Its own words.
    fn add_content(&mut self) {
        let is_written = |value: &&Value| value.shape == Shape::Prose && !value.name.starts_with("old");
        let texts: Vec<String> = self.values.iter().filter(is_written).map(|value| value.text.clone()).collect();
        for text in &texts {
            let is_an_object = self.values.iter().any(|value| value.text == *text && value.kind == Kind::Object);
            if is_an_object && !self.act.creates() {
                continue;
            }
            let counts_in = if tokens(text).count() >= TELLING_WORDS { Reads::Any } else { Reads::OfTheSameKind };
            self.add(text, self.terms_of(text), counts_in);
        }
    }

    /// All that it sets, side by side in one record.
    fn add_choices(&mut self) {
        let parts: Vec<&Value> = self.values.iter().filter(|value| value.kind.matters()).take(MAX_PARTS).collect();
        let Some(first) = parts.first().map(|value| value.text.clone()) else { return };
        let is_an_amount = |value: &&Value| value.shape == Shape::Number && value.kind == Kind::Choice;
        // An order has the amount of its refund all along.
        let may_be_there_already = (parts.iter().any(is_an_amount) && !self.act.edits()) || parts.len() == 1;
        let counts_in = if may_be_there_already { Reads::OfTheSameKind } else { Reads::Looks };
        let only_names_its_object = parts.len() == 1 && parts[0].kind == Kind::Object;
        if (only_names_its_object && !self.act.creates()) || self.act.does(Act::Removes) {
            return;
        }
        let terms = |in_prose: bool| {
            let of_value = |value: &&Value| match value.shape {
                _ if value.kind != Kind::Choice => self.terms_of(&value.text),
                Shape::Number if in_prose => vec![Term::NumberInProse(&value.text).digest(self.key)],
                Shape::Number | Shape::Flag => vec![Term::Member(&value.name, &value.text).digest(self.key)],
                _ => self.terms_of(&value.text),
            };
            parts.iter().flat_map(of_value).collect()
        };
        for terms in [terms(false), terms(true)] {
            self.add(&first, terms, counts_in);
        }
    }

    /// That its object is now "cancelled", or is gone.
    fn add_outcome(&mut self) {
        let verbs: Vec<_> = self.act.writing_verbs().collect();
        // Every record has been "created" and "updated" at some time.
        for verb in verbs.iter().filter(|verb| !matches!(verb.act, Act::Creates | Act::Edits)) {
            self.add_beside_an_object(Term::Done(verb.word).digest(self.key));
        }
        if self.act.does(Act::Removes) {
            for object in self.objects() {
                self.add_absence(&object);
            }
        }
    }

    fn add_literals(&mut self, literals: &[String], deletes: bool) {
        if deletes {
            return literals.iter().for_each(|literal| self.add_absence(literal));
        }
        let all = literals.iter().flat_map(|literal| self.terms_of(literal)).collect();
        self.add(literals.first().map_or("", String::as_str), all, Reads::OfTheSameKind);
    }

    /// The values that the server made.
    fn add_reply(&mut self) {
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
        for (name, text) in members.iter().filter(|(name, _)| !kinds::names_a_standing_thing(name)) {
            match Shape::of(text) {
                Shape::Prose => self.add_codes_in(text),
                shape if self.was_sent(text) || shape == Shape::Flag => {}
                shape => self.add_member(name, text, shape),
            }
        }
    }

    fn add_member(&mut self, name: &str, text: &str, shape: Shape) {
        let is_an_id = kinds::names_an_id(name) || kinds::hint(name, &self.act) == Hint::RequestId;
        let is_a_state = names::words(name).last().is_some_and(|last| last == "status" || last == "state");
        match shape {
            Shape::Word if is_a_state && !ROUTINE_STATES.contains(&text.to_lowercase().as_str()) => {
                self.add_beside_an_object(Term::Token(text).digest(self.key));
            }
            Shape::Code if text.len() >= MIN_CODE_BYTES => {
                self.add(text, self.terms_of(text), if is_an_id { Reads::Any } else { Reads::Looks });
            }
            Shape::Number if is_an_id => {
                self.add(text, vec![Term::Member(name, text).digest(self.key)], Reads::Looks);
                self.add(text, self.terms_of(text), Reads::OfTheSameKind);
            }
            Shape::Number if is_uncommon(text) => self.add(text, self.terms_of(text), Reads::Looks),
            _ => {}
        }
    }

    fn add_codes_in(&mut self, prose: &str) {
        let mut before = "";
        for token in tokens(prose) {
            let is_an_id = kinds::names_an_id(before) || prose.contains(&format!("#{token}"));
            let is_new = !self.was_sent(token) && !kinds::names_a_standing_thing(before);
            let has_a_digit = token.contains(|letter: char| letter.is_ascii_digit());
            match Shape::of(token) {
                Shape::Code if is_new && has_a_digit && token.len() >= MIN_CODE_BYTES && !token.contains(':') => {
                    self.add(token, self.terms_of(token), Reads::Any);
                }
                Shape::Number if is_new && (is_an_id || is_uncommon(token)) => {
                    self.add(token, self.terms_of(token), Reads::Looks);
                }
                _ => {}
            }
            before = token;
        }
    }

    fn add_beside_an_object(&mut self, term: Digest) {
        for object in self.objects() {
            let mut terms = self.terms_of(&object);
            terms.push(term);
            self.add(&object, terms, Reads::Looks);
        }
    }

    fn add_absence(&mut self, object: &str) {
        self.keep(Sign { values: self.terms_of(object), counts_in: Reads::Looks, by_absence: true });
    }

    /// Unless an earlier result held it too. Only those that have the `clue`, one of its values, are read for that.
    fn add(&mut self, clue: &str, values: Vec<Digest>, counts_in: Reads) {
        let clue = tokens(clue).next().unwrap_or_default();
        let held_it = |(recent, records): (&Arc<Recent>, &OnceCell<Records>)| {
            let read =
                || Records::of(Message::new(&recent.message).result.unwrap_or_default(), &recent.arguments, self.key);
            (recent.message.contains(clue) || recent.arguments.contains(clue))
                && records.get_or_init(read).hold(&values)
        };
        if !self.write.earlier.iter().zip(&self.earlier).any(held_it) {
            self.keep(Sign { values, counts_in, by_absence: false });
        }
    }

    fn keep(&mut self, sign: Sign) {
        if !sign.values.is_empty() && self.found.len() < MAX_SIGNS && !self.found.contains(&sign) {
            self.found.push(sign);
        }
    }

    /// Not its people and places, unless it names nothing else: a customer has other orders, which may be cancelled.
    fn objects(&self) -> Vec<String> {
        let all = Vec::from_iter(self.values.iter().filter(|value| value.kind == Kind::Object).take(MAX_PARTS));
        let own = Vec::from_iter(all.iter().copied().filter(|value| !kinds::names_a_standing_thing(&value.name)));
        let objects = if own.is_empty() { all } else { own };
        objects.into_iter().map(|value| value.text.clone()).collect()
    }

    fn was_sent(&self, text: &str) -> bool {
        let terms = self.terms_of(text);
        self.values.iter().any(|value| {
            let sent: Vec<Digest> = tokens(&value.text).map(|token| Term::Token(token).digest(self.key)).collect();
            terms.iter().all(|term| sent.contains(term))
        })
    }

    /// Of a path or a URL, only the last step, since a list of its folder has no more.
    fn terms_of(&self, text: &str) -> Vec<Digest> {
        let is_a_path = Shape::of(text) == Shape::Code;
        let text = if is_a_path { text.trim_end_matches('/').rsplit('/').next().unwrap_or(text) } else { text };
        tokens(text).take(MAX_PARTS).map(|token| Term::Token(token).digest(self.key)).collect()
    }
}

/// Such as a new balance: four digits or more, and neither round nor a year.
fn is_uncommon(number: &str) -> bool {
    let is_a_year = number.len() == 4 && number.starts_with("20");
    !is_a_year && number.trim_end_matches(['0', '.', ',']).bytes().filter(u8::is_ascii_digit).count() >= 4
}
