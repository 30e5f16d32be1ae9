//! Takes a result apart into records, such as the items of a list or the rows of a table, and hashes the terms of each.

use mcpfault_faults::texts;
use mcpfault_protocol::{
    digest::{Digest, HashKey},
    sameness::{kinds::ValueShape, names},
    verbs,
};
use mcpfault_wire::json;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::fingerprint::{Scalar, ValueUse};

/// The rest of a larger result is not read.
const MAX_TERMS: usize = 50_000;

/// What can be found in a record.
#[derive(Clone, Copy)]
pub enum Term<'a> {
    /// A word, a number or a code, wherever it stands.
    Token(&'a str),
    /// A number or a flag in data, under the name of its member.
    Member(&'a str, &'a str),
    /// A number in prose, where nothing has a name.
    NumberInProse(&'a str),
    /// A word that says that this verb has been done.
    Done(&'a str),
}

impl Term<'_> {
    pub fn digest(self, key: HashKey) -> Digest {
        let spelled = |token: &str| Scalar::of(token.into()).loosely(ValueUse::Other).to_lowercase();
        match self {
            Term::Token(token) => key.digest(&[spelled(token).as_bytes()]),
            Term::Member(name, value) => key.digest(&[names::plain(name).as_bytes(), spelled(value).as_bytes()]),
            Term::NumberInProse(number) => key.digest(&[b"in prose", b"", spelled(number).as_bytes()]),
            Term::Done(verb) => key.digest(&[b"done", b"", verb.as_bytes()]),
        }
    }
}

/// An id such as `RF-7` or `kim@example.org` is one token. A path is as many as it has steps.
pub fn tokens(text: &str) -> impl Iterator<Item = &str> {
    let pieces = text.split(|letter: char| !letter.is_alphanumeric() && !"-_@.,:".contains(letter));
    // A comma or a colon is part of a token only between digits, as in `1,200` and `09:30`.
    let parts = pieces.flat_map(|piece| {
        let is_whole = is_one_figure(bare(piece));
        piece.split(move |letter| !is_whole && (letter == ',' || letter == ':'))
    });
    parts.map(bare).filter(|token| !token.is_empty())
}

fn bare(piece: &str) -> &str {
    piece.trim_matches(|letter: char| !letter.is_alphanumeric())
}

/// A number, a date or a time, and not a row of them with commas between.
fn is_one_figure(text: &str) -> bool {
    let is_a_time = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b':');
    let Some((first, rest)) = text.split('.').next().and_then(|whole| whole.split_once(',')) else {
        return !text.contains(',')
            && (is_a_time || matches!(ValueShape::of(text), ValueShape::Number | ValueShape::Date));
    };
    ValueShape::of(text) == ValueShape::Number && first.len() <= 3 && rest.split(',').all(|group| group.len() == 3)
}

/// Each scalar in some data, with the name of the member that it stands under.
pub fn each_scalar(data: &str, name: &str, visit: &mut impl FnMut(&str, &Scalar)) {
    if json::is_object(data) || json::is_array(data) {
        for entry in json::entries(data) {
            each_scalar(entry.value, entry.key().as_deref().unwrap_or(name), visit);
        }
    } else if data != "null" && !data.is_empty() {
        visit(name, &Scalar::read(data));
    }
}

/// One read and its result, which are JSON.
#[derive(Clone, Copy)]
pub struct ReadCall<'a> {
    pub tool: &'a str,
    pub arguments: &'a str,
    pub result: &'a str,
}

pub struct ResultRecords {
    /// Equal for the same read made again.
    pub read: Digest,
    /// Equal for results that have the same terms in the same order.
    pub result: Digest,
    key: HashKey,
    /// For each term, the records that have it.
    records_by_term: FxHashMap<Digest, Vec<usize>>,
    /// For each record, the one that it stands in.
    parents: Vec<Option<usize>>,
    /// The terms of the read's own arguments, which hold for every record.
    asked: FxHashSet<Digest>,
    terms: usize,
    has_a_list: bool,
}

impl ResultRecords {
    pub fn of(ReadCall { tool, arguments, result }: ReadCall, key: HashKey) -> ResultRecords {
        let mut asked = FxHashSet::default();
        each_scalar(arguments, "", &mut |_, value| {
            asked.extend(tokens(&value.text).take(MAX_TERMS).map(|token| Term::Token(token).digest(key)));
        });
        let mut records = ResultRecords {
            read: key.digest(&[tool.as_bytes(), json::canonical(arguments).as_bytes()]),
            result: Digest::default(),
            key,
            records_by_term: FxHashMap::default(),
            parents: Vec::new(),
            asked,
            terms: 0,
            has_a_list: false,
        };
        if let Some(data) = json::get(result, "structuredContent") {
            let whole = records.open_record(None);
            records.add_data(data, "", whole);
        }
        texts(result, &mut |text| {
            let whole = records.open_record(None);
            match json::check(&text) {
                Ok(data) => records.add_data(data, "", whole),
                Err(_) => records.add_prose(&text, whole),
            }
        });
        records
    }

    /// Whether one record has all of these terms, counting those of the records around it and of the read's arguments.
    /// A result that only gives the read's arguments back holds nothing.
    pub fn has_in_one_record(&self, terms: &[Digest]) -> bool {
        let wanted = Vec::from_iter(terms.iter().filter(|term| !self.asked.contains(term)));
        let Some(records_by_term) =
            wanted.iter().map(|term| self.records_by_term.get(term)).collect::<Option<Vec<_>>>()
        else {
            return false;
        };
        let has_all = |record: &usize| {
            let around = Vec::from_iter(std::iter::successors(Some(*record), |inner| self.parents[*inner]));
            records_by_term.iter().all(|records| around.iter().any(|outer| records.binary_search(outer).is_ok()))
        };
        records_by_term.iter().copied().flatten().any(has_all)
    }

    /// Whether each of these terms is somewhere in the result, or in the read's arguments.
    pub fn mentions_all(&self, terms: &[Digest]) -> bool {
        terms.iter().all(|term| self.asked.contains(term) || self.records_by_term.contains_key(term))
    }

    /// Whether the result would have these terms if their object were still there, and does not.
    pub fn lacks(&self, terms: &[Digest]) -> bool {
        // An answer about one thing need not name it.
        let was_asked_for = terms.iter().all(|term| self.asked.contains(term));
        let would_name_it = self.is_empty() || (self.has_a_list && !was_asked_for);
        would_name_it && self.terms < MAX_TERMS && terms.iter().any(|term| !self.records_by_term.contains_key(term))
    }

    pub fn is_empty(&self) -> bool {
        self.terms == 0
    }

    fn open_record(&mut self, parent: Option<usize>) -> usize {
        self.parents.push(parent);
        self.parents.len() - 1
    }

    /// An object in a list is a record. One that is a member belongs to the record that it is in.
    fn add_data(&mut self, data: &str, name: &str, record: usize) {
        if self.terms >= MAX_TERMS {
            return;
        }
        if json::is_array(data) {
            self.has_a_list = true;
            for item in json::entries(data) {
                let is_a_record = json::is_object(item.value) || json::is_array(item.value);
                let own = if is_a_record { self.open_record(Some(record)) } else { record };
                self.add_data(item.value, name, own);
            }
        } else if json::is_object(data) {
            for member in json::entries(data) {
                self.add_data(member.value, &member.key().unwrap_or_default(), record);
            }
        } else if data != "null" {
            self.add_member(name, &Scalar::read(data), record);
        }
    }

    fn add_member(&mut self, name: &str, value: &Scalar, record: usize) {
        if matches!(value.shape, ValueShape::Number | ValueShape::Flag) {
            self.add(Term::Member(name, &value.text), record);
        }
        // As in `"archived": true` and `"refunded_cents": 4250`.
        let is_set = !verbs::is_negation(&value.as_amount().to_lowercase()) && !matches!(value.as_amount(), "" | "0");
        for verb in names::words(name).iter().filter_map(|word| verbs::verb_of_participle(word)) {
            if is_set && value.shape != ValueShape::Date {
                self.add(Term::Done(verb), record);
            }
        }
        self.add_words(&value.text, record);
    }

    /// A record is a paragraph, an item of a list or a row of a table, with the lines that are indented under it.
    fn add_prose(&mut self, text: &str, whole: usize) {
        let mut record = whole;
        for line in text.lines() {
            let is_an_item = line.starts_with(|first: char| "|-*•#([".contains(first) || first.is_ascii_digit());
            if is_an_item || line.is_empty() {
                record = self.open_record(Some(whole));
            }
            self.has_a_list |= is_an_item;
            self.add_words(line, record);
            for number in tokens(line).filter(|token| ValueShape::of(token) == ValueShape::Number) {
                self.add(Term::NumberInProse(number), record);
            }
        }
    }

    fn add_words(&mut self, text: &str, record: usize) {
        let mut is_denied = false;
        for token in tokens(text) {
            if self.terms >= MAX_TERMS {
                return;
            }
            self.add(Term::Token(token), record);
            for word in names::words(token) {
                if let Some(verb) = verbs::verb_of_participle(&word)
                    && !is_denied
                {
                    self.add(Term::Done(verb), record);
                }
                // As in "can be refunded" and "hasn't yet been refunded".
                is_denied = verbs::is_negation(&word)
                    || word == "be"
                    || (is_denied && ["yet", "been"].contains(&word.as_str()));
            }
        }
    }

    fn add(&mut self, term: Term, record: usize) {
        self.terms += 1;
        let term = term.digest(self.key);
        self.result = self.key.join(self.result, term);
        let records_by_term = self.records_by_term.entry(term).or_default();
        if let Err(index) = records_by_term.binary_search(&record) {
            records_by_term.insert(index, record);
        }
    }
}
