//! Works out what a read's result would hold once a write has taken effect, and would not have held before.

use std::{cell::OnceCell, sync::Arc};

use mcpfault_faults::texts;
use mcpfault_protocol::{
    digest::{Digest, HashKey},
    hidden::{Reads, Sign, Weight},
    sameness::{
        Kind,
        kinds::{self, Hint, Shape},
        looks::are_akin,
        names::{self, ToolName},
    },
    verbs::Act,
};
use mcpfault_wire::json;
use rustc_hash::FxHashSet;

use super::records::{Records, Term, each_scalar, tokens};
use crate::{
    access::{Deed, sql::Sql},
    context::recent::Recent,
    fingerprint::Scalar,
};

const MAX_SIGNS: usize = 24;
/// Of a write's objects, its choices and the words of a text, only the first so many are looked for.
const MAX_PARTS: usize = 8;
/// A text of so many words is unlikely to be in any result by chance.
const TELLING_WORDS: usize = 4;
const MIN_CODE_BYTES: usize = 3;
/// Replies say these of a call that went well, whatever it did.
const ROUTINE_STATES: &[&str] = &["ok", "success", "successful", "succeeded", "done", "true", "none"];
/// An id of one of these is that of the write, whatever its tool is called.
const RECEIPTS: &[&str] = &["confirmation", "receipt", "reference", "ref", "transaction", "tracking", "request"];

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
    /// The tokens of those values.
    sent: FxHashSet<Digest>,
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
    let sent =
        values.iter().flat_map(|value| tokens(&value.text)).map(|token| Term::Token(token).digest(key)).collect();
    let mut signs = Signs { write, key, act, values, sent, earlier, found: Vec::new() };
    match write.deed {
        Some(Deed::Sql(sql)) => signs.add_literals(sql),
        _ => {
            signs.add_content();
            signs.add_choices();
            signs.add_new_values();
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
            self.add(text, self.terms_of(text), counts_in, Weight::Shows);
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
            self.add(&first, terms, counts_in, Weight::Shows);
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

    /// Its values that no result had supplied. A read may give the others under names, where the write had ids.
    fn add_new_values(&mut self) {
        let parts =
            self.values.iter().filter(|value| value.kind.matters() && value.shape != Shape::Flag).take(MAX_PARTS);
        let (known, new): (Vec<&Value>, Vec<&Value>) = parts.partition(|value| self.was_read(&value.text));
        let Some(clue) = new.first().map(|value| value.text.clone()) else { return };
        // With no earlier read, all is new to us, though it may have been there all along.
        if known.is_empty() || self.act.does(Act::Removes) {
            return;
        }
        let counts_in = if new.len() > 1 { Reads::Looks } else { Reads::OfTheSameKind };
        let is_telling = new.len() > 1 || new[0].shape == Shape::Code || is_uncommon(&clue);
        if is_telling {
            let terms = new.iter().flat_map(|value| self.terms_of(&value.text)).collect();
            self.add(&clue, terms, counts_in, Weight::Shows);
        }
    }

    fn add_literals(&mut self, sql: &Sql) {
        if sql.deletes {
            return sql.literals.iter().for_each(|literal| self.add_absence(literal));
        }
        let mut written = Vec::from_iter(sql.literals.iter().map(String::as_str));
        for unwritten in sql.keys.iter().chain(&sql.operands) {
            if let Some(place) = written.iter().rposition(|literal| literal == unwritten) {
                written.remove(place);
            }
        }
        let Some(clue) = written.first().copied() else { return };
        let terms: Vec<Digest> = written.iter().flat_map(|literal| self.terms_of(literal)).collect();
        for key in &sql.keys {
            self.add(key, [self.terms_of(key), terms.clone()].concat(), Reads::OfTheSameKind, Weight::Shows);
        }
        if !sql.keys.is_empty() {
            return;
        }
        self.add(clue, terms, Reads::OfTheSameKind, Weight::Shows);
        // A SELECT may leave columns out.
        for literal in written {
            if matches!(Shape::of(literal), Shape::Prose | Shape::Code) && !self.was_read(literal) {
                self.add(literal, self.terms_of(literal), Reads::OfTheSameKind, Weight::Suggests);
            }
        }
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
        self.add_whole_reply(&members);
        // Beside `refund_id`, a refund's `payment_id` is that of something which was there before.
        let names_what_it_made = members.iter().any(|(name, text)| self.is_its_own_id(name) && !self.was_sent(text));
        members.retain(|(name, _)| !names_what_it_made || !kinds::names_an_id(name) || self.is_its_own_id(name));
        for (name, text) in members.iter().filter(|(name, _)| !kinds::names_a_standing_thing(name)) {
            match Shape::of(text) {
                Shape::Prose => self.add_codes_in(text),
                shape if self.was_sent(text) || shape == Shape::Flag => {}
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
        let terms = members.iter().flat_map(|(name, text)| match Shape::of(text) {
            Shape::Number | Shape::Flag if !kinds::names_an_id(name) => vec![Term::Member(name, text).digest(self.key)],
            _ => self.terms_of(text),
        });
        self.add(clue, terms.collect(), Reads::Looks, Weight::Shows);
    }

    fn add_member(&mut self, name: &str, text: &str, shape: Shape) {
        let is_an_id = kinds::names_an_id(name) || kinds::hint(name, &self.act) == Hint::RequestId;
        let is_a_state = names::words(name).last().is_none_or(|last| last == "status" || last == "state");
        let weight = if self.is_its_own_id(name) { Weight::Shows } else { Weight::Suggests };
        match shape {
            Shape::Word if is_a_state && !ROUTINE_STATES.contains(&text.to_lowercase().as_str()) => {
                self.add_beside_an_object(Term::Token(text).digest(self.key));
            }
            Shape::Code if text.len() >= MIN_CODE_BYTES => {
                self.add(text, self.terms_of(text), if is_an_id { Reads::Any } else { Reads::Looks }, weight);
            }
            Shape::Number if is_an_id => {
                self.add(text, vec![Term::Member(name, text).digest(self.key)], Reads::Looks, weight);
                self.add(text, self.terms_of(text), Reads::OfTheSameKind, Weight::Suggests);
            }
            Shape::Number if is_uncommon(text) => self.add(text, self.terms_of(text), Reads::Looks, weight),
            _ => {}
        }
    }

    /// Whether a member of the reply is the id of what the write made, or of the write itself.
    fn is_its_own_id(&self, name: &str) -> bool {
        let is_of_the_write =
            |word: &String| RECEIPTS.contains(&word.as_str()) || self.act.words().iter().any(|own| are_akin(own, word));
        let thing = kinds::thing_named_by(name).unwrap_or_default();
        let makes_a_thing = ![Act::Edits, Act::Removes, Act::Decides].iter().any(|act| self.act.does(*act));
        kinds::names_an_id(name)
            && makes_a_thing
            && (thing.is_empty() || names::words(name).iter().any(is_of_the_write))
    }

    fn add_codes_in(&mut self, prose: &str) {
        let mut before = "";
        for token in tokens(prose) {
            let is_an_id = kinds::names_an_id(before) || prose.contains(&format!("#{token}"));
            let is_new = !self.was_sent(token) && !kinds::names_a_standing_thing(before);
            let has_a_digit = token.contains(|letter: char| letter.is_ascii_digit());
            // In "Charged to card C-42", the code is that of something which was there before.
            let is_its_own = is_an_id || self.is_its_own_id(&format!("{before}_id"));
            let weight = if is_its_own { Weight::Shows } else { Weight::Suggests };
            match Shape::of(token) {
                Shape::Code if is_new && has_a_digit && token.len() >= MIN_CODE_BYTES && !token.contains(':') => {
                    self.add(token, self.terms_of(token), Reads::Any, weight);
                }
                Shape::Number if is_new && (is_an_id || is_uncommon(token)) => {
                    self.add(token, self.terms_of(token), Reads::Looks, weight);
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
            self.add(&object, terms, Reads::Looks, Weight::Suggests);
        }
    }

    fn add_absence(&mut self, object: &str) {
        let values = self.terms_of(object);
        self.keep(Sign { values, counts_in: Reads::Looks, by_absence: true, weight: Weight::Suggests });
    }

    /// Unless an earlier result held it too. Only those that have the `clue`, one of its values, are read for that.
    fn add(&mut self, clue: &str, values: Vec<Digest>, counts_in: Reads, weight: Weight) {
        if self.found.len() >= MAX_SIGNS {
            return;
        }
        let clue = tokens(clue).next().unwrap_or_default();
        let held_it = |(recent, records): (&Arc<Recent>, &OnceCell<Records>)| {
            let read = || Records::of(&recent.result, &recent.arguments, self.key);
            (recent.result.contains(clue) || recent.arguments.contains(clue)) && records.get_or_init(read).hold(&values)
        };
        if !self.write.earlier.iter().zip(&self.earlier).any(held_it) {
            self.keep(Sign { values, counts_in, by_absence: false, weight });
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

    fn was_read(&self, text: &str) -> bool {
        self.write.earlier.iter().any(|recent| recent.mentions(text))
    }

    fn was_sent(&self, text: &str) -> bool {
        self.terms_of(text).iter().all(|term| self.sent.contains(term))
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
