//! Works out what a read's result would hold once a write has taken effect, and would not have held before.

mod of_arguments;
mod of_reply;
mod of_sql;

use std::{cell::OnceCell, sync::Arc};

use mcpfault_protocol::{
    digest::{Digest, HashKey},
    hidden::{Reads, Sign, Weight},
    sameness::{
        Kind,
        kinds::{self, Shape},
        names::{self, ToolName},
    },
};
use rustc_hash::FxHashSet;

use super::records::{Records, Term, each_scalar, tokens};
use crate::{access::Deed, context::recent::Recent};

const MAX_SIGNS: usize = 24;
/// Of a write's objects, its choices and the words of a text, only the first so many are looked for.
const MAX_PARTS: usize = 8;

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
        Some(Deed::Sql(sql)) => {
            signs.add_literals(sql);
            signs.add_sums(sql);
        }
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
        if let Some(Deed::Sql(sql)) = self.write.deed {
            return Vec::from_iter(sql.keys.first().cloned());
        }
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
