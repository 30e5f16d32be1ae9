//! Takes a call's arguments apart, at any depth, and gives each its kind and its hashes.

use mcpfault_crds::experiment::Experiment;
use mcpfault_protocol::{
    digest::{Digest, HashKey},
    link::ListedArgument,
    sameness::{
        Argument, Asked, Kind, Words,
        kinds::{self, Hint, Shape},
        names,
    },
};
use mcpfault_wire::json;
use smallvec::SmallVec;

use super::{Reading, Scalar, ValueUse, hints::Hints, object_digest};
use crate::access;

/// Past any of these limits, the rest of the arguments count as one piece of content.
const MAX_ARGUMENTS: usize = 64;
const MAX_VALUES: usize = 2000;
const MAX_NAME_BYTES: usize = 160;
/// An id that is longer was drawn at random, and one that is shorter was counted out.
const MIN_RANDOM_BYTES: usize = 20;
const THE_REST: &str = "(the rest)";
const MAX_OBJECTS: usize = 64;
const MAX_FOLDERS: usize = 4;
const MAX_KEY_BYTES: usize = 48;
/// A longer text is not the name of something that a result listed.
const MAX_SUPPLIED_BYTES: usize = 120;
/// JSON in a string is read as arguments too, but not JSON in a string in that.
const MAX_INNER_JSON_BYTES: usize = 64 << 10;

/// All the values that go by one name. There are several only inside a list.
struct Draft {
    name: String,
    hint: Hint,
    kind: Kind,
    values: SmallVec<[Value; 1]>,
    /// The start of its text, for its words.
    text: String,
    is_default: bool,
    /// An earlier result had this very value.
    was_supplied: bool,
    may_be_made_up: bool,
}

impl Draft {
    fn add_text(&mut self, text: &str) {
        let start = &text[..text.floor_char_boundary(Words::MAX_TEXT_BYTES)];
        self.text.reserve(start.len() + 1);
        self.text.push_str(start);
        self.text.push(' ');
    }
}

struct Value {
    exact: Digest,
    loose: Digest,
    as_object: Digest,
    shape: Shape,
    is_empty: bool,
    /// The item of a list that it is in.
    item: Option<usize>,
}

/// Where a value stands.
#[derive(Clone, Copy, Default)]
struct Place {
    item: Option<usize>,
    /// The keys on the way here that are data, and so are left out of the name.
    keys: Option<Digest>,
    is_in_a_string: bool,
}

struct Reader<'a> {
    request: &'a Reading<'a>,
    key: HashKey,
    hints: &'a Hints,
    schema: &'a [ListedArgument],
    drafts: Vec<Draft>,
    /// How many items of lists have been met. Each is numbered by this count.
    items: usize,
    /// How many values count against `MAX_VALUES` so far.
    values: usize,
    /// Whether a limit was reached, so that some arguments were not read.
    is_cut: bool,
    nulls: Vec<String>,
    folders: Vec<Digest>,
    path_endings: Vec<Digest>,
}

pub fn read(request: &Reading, experiment: &Experiment, key: HashKey) -> Asked {
    let schema = request.listed.and_then(|tool| tool.arguments.as_deref()).unwrap_or_default();
    let hints = &Hints::for_tool(request.name);
    let mut reader = Reader {
        request,
        key,
        hints,
        schema,
        drafts: Vec::with_capacity(4),
        items: 0,
        values: 0,
        is_cut: false,
        nulls: Vec::new(),
        folders: Vec::new(),
        path_endings: Vec::new(),
    };
    match request.arguments {
        "" => {}
        all if json::is_object(all) => reader.members(all, &mut String::with_capacity(64), Place::default()),
        cursor => reader.value(cursor, &mut "cursor".into(), Place::default()),
    }
    reader.add_key_in_meta(experiment);
    reader.add_defaults();
    reader.settle_kinds();
    let objects = reader.objects(experiment);
    let mut nulls = std::mem::take(&mut reader.nulls);
    nulls.sort_unstable();
    let folders = std::mem::take(&mut reader.folders);
    let path_endings = std::mem::take(&mut reader.path_endings);
    let tables = request.sql.iter().flat_map(|sql| &sql.tables);
    let tables = tables.take(MAX_OBJECTS).map(|table| key.digest(&[table.as_bytes()])).collect();
    Asked { arguments: reader.into_arguments(), objects, nulls, tables, folders, path_endings, ..Asked::default() }
}

impl Reader<'_> {
    fn members(&mut self, object: &str, path: &mut String, place: Place) {
        let length = path.len();
        for member in json::entries(object) {
            let key = member.key().unwrap_or_default();
            if length > 0 {
                path.push('.');
            }
            if is_a_name(&key) {
                path.push_str(&key);
                self.value(member.value, path, place);
            } else {
                path.push('*');
                let keys = self.key.join(place.keys.unwrap_or_default(), self.key.digest(&[key.as_bytes()]));
                self.value(member.value, path, Place { keys: Some(keys), ..place });
            }
            path.truncate(length);
        }
    }

    fn items(&mut self, list: &str, path: &mut String, place: Place) {
        let length = path.len();
        for item in json::entries(list) {
            // A list of one plain value says what the value alone does.
            let is_nested = json::is_object(item.value) || json::is_array(item.value);
            if is_nested {
                path.push_str("[]");
            }
            self.items += 1;
            self.value(item.value, path, Place { item: place.item.or(Some(self.items)), ..place });
            path.truncate(length);
        }
    }

    fn value(&mut self, value: &str, path: &mut String, place: Place) {
        if value == "null" {
            let has_room = self.nulls.len() < MAX_ARGUMENTS && path.len() <= MAX_NAME_BYTES;
            if has_room && !self.nulls.contains(path) {
                self.nulls.push(path.clone());
            }
            return;
        }
        // What is not in a list is still read, wherever it stands.
        if place.item.is_some() && self.values >= MAX_VALUES {
            self.is_cut = true;
            return;
        }
        let is_empty = json::entries(value).next().is_none();
        if json::is_object(value) {
            return self.members(value, path, place);
        }
        if json::is_array(value) {
            // An empty list may mean "take them all away".
            return if is_empty { self.scalar("[]", path, place) } else { self.items(value, path, place) };
        }
        let may_hold_json = value.starts_with("\"{") || value.starts_with("\"[");
        if may_hold_json && value.len() <= MAX_INNER_JSON_BYTES && !place.is_in_a_string {
            let text = json::string(value).unwrap_or_default();
            if let Ok(inner) = json::check(&text) {
                return self.value(inner, path, Place { is_in_a_string: true, ..place });
            }
        }
        self.scalar(value, path, place);
    }

    fn scalar(&mut self, value: &str, path: &str, place: Place) {
        if place.item.is_some() || place.keys.is_some() {
            self.values += 1;
        }
        if place.keys.is_some() && self.values > MAX_VALUES {
            self.is_cut = true;
            return;
        }
        let Some(at) = self.draft_for(path) else {
            self.is_cut = true;
            return;
        };
        let scalar = Scalar::read(value);
        let hint = self.drafts[at].hint;
        let was_supplied = self.was_supplied(value, &scalar, hint);
        let kind = if was_supplied { Kind::Object } else { self.kind_of(value, &scalar, hint, path) };
        let mut hashed = self.hash(&scalar, hint, place);
        if scalar.had_outer_space {
            // It may count, as at the end of a line that is appended.
            hashed.exact = self.key.digest(&[value.as_bytes()]);
        }
        let sql = self.request.sql.filter(|sql| !sql.normal_form.is_empty() && access::holds_sql(path));
        if let Some(sql) = sql {
            hashed.loose = self.key.digest(&[sql.normal_form.as_bytes()]);
        }
        let is_an_object_of_a_write = kind == Kind::Object && self.request.may_write;
        let may_be_made_up = is_an_object_of_a_write
            && kinds::may_be_made_up(path, hint, &scalar.text, &self.hints.tool)
            && !(self.request.was_mentioned)(&scalar.text);
        if is_an_object_of_a_write {
            self.note_path(&scalar);
        }
        let is_default = place.item.is_none() && self.is_default(path, &scalar);
        let draft = &mut self.drafts[at];
        draft.kind = if draft.values.is_empty() { kind } else { draft.kind.min(kind) };
        draft.is_default = is_default;
        draft.was_supplied = was_supplied;
        draft.may_be_made_up |= may_be_made_up;
        draft.values.push(hashed);
        if draft.text.len() < Words::MAX_TEXT_BYTES {
            match sql {
                Some(sql) => draft.add_text(&sql.gist()),
                None => draft.add_text(&scalar.text),
            }
        }
    }

    /// If the value is a path, notes the folder and the relative paths by which a later read may name it.
    fn note_path(&mut self, scalar: &Scalar) {
        if self.folders.len() >= MAX_FOLDERS {
            return;
        }
        if let Some(folder) = scalar.folder() {
            self.folders.push(object_digest(&folder, self.key));
        }
        self.path_endings.extend(scalar.path_endings().iter().map(|ending| object_digest(ending, self.key)));
    }

    /// Whether this is the value that the schema gives the argument by default.
    fn is_default(&self, path: &str, scalar: &Scalar) -> bool {
        let Some(listed) = self.schema.iter().find(|listed| listed.name == path) else { return false };
        let Some(default) = listed.default.as_deref() else { return false };
        Scalar::read(default).as_amount() == scalar.as_amount()
    }

    fn draft_for(&mut self, path: &str) -> Option<usize> {
        if let Some(at) = self.drafts.iter().position(|draft| draft.name == path) {
            return Some(at);
        }
        if self.drafts.len() >= MAX_ARGUMENTS || path.len() > MAX_NAME_BYTES {
            return None;
        }
        let last_name = path.rsplit('.').find(|step| !step.starts_with('*')).unwrap_or_default();
        let hint = self.hints.of_argument(last_name);
        self.drafts.push(Draft {
            name: path.into(),
            hint,
            kind: Kind::Content,
            values: SmallVec::new(),
            text: String::new(),
            is_default: false,
            was_supplied: false,
            may_be_made_up: false,
        });
        Some(self.drafts.len() - 1)
    }

    /// Whether an earlier result had this value. Results are searched only if the answer could change the value's kind.
    fn was_supplied(&self, value: &str, scalar: &Scalar, hint: Hint) -> bool {
        let could_matter = match kinds::kind_alone(hint, scalar.shape) {
            Kind::Content => true,
            Kind::Object => scalar.shape == Shape::Prose,
            Kind::Fresh => hint != Hint::Is(Kind::Fresh),
            Kind::Remark | Kind::Choice => false,
        };
        could_matter && value.len() <= MAX_SUPPLIED_BYTES && (self.request.was_supplied)(value)
    }

    fn kind_of(&self, value: &str, scalar: &Scalar, hint: Hint, path: &str) -> Kind {
        let kind = kinds::kind_alone(hint, scalar.shape);
        let is_enum = self.schema.iter().any(|listed| listed.is_enum && listed.name == path);
        if kind == Kind::Content && is_enum {
            Kind::Choice
        } else if hint == Hint::TimeOfSending && !is_a_moment(value, scalar) {
            Kind::Object
        } else {
            kind
        }
    }

    /// Only the name decides how a value is hashed, so that two calls agree on it whatever else each pod knows.
    fn hash(&self, scalar: &Scalar, hint: Hint, place: Place) -> Value {
        let is_object = hint == Hint::Is(Kind::Object);
        let exact_text = if is_object { &scalar.text } else { scalar.as_amount() };
        let exact = self.key.digest(&[exact_text.as_bytes()]);
        let is_long_prose = scalar.shape == Shape::Prose && exact_text.len() > MAX_SUPPLIED_BYTES;
        let loose = if is_long_prose {
            exact
        } else {
            let loose_text = scalar.loosely(if is_object { ValueUse::Object } else { ValueUse::Other });
            if loose_text == exact_text { exact } else { self.key.digest(&[loose_text.as_bytes()]) }
        };
        let as_object =
            if is_object || scalar.shape != Shape::Number { loose } else { object_digest(scalar, self.key) };
        let under_keys = |digest| place.keys.map_or(digest, |keys| self.key.join(keys, digest));
        Value {
            exact: under_keys(exact),
            loose: under_keys(loose),
            as_object,
            shape: scalar.shape,
            is_empty: matches!(&*scalar.text, "" | "[]"),
            item: place.item,
        }
    }

    /// An `idempotencyKey` of `_meta.NAME` counts as an argument of that name.
    fn add_key_in_meta(&mut self, experiment: &Experiment) {
        let facts = experiment.tool(self.request.server, self.request.name);
        let Some(path) = facts.and_then(|facts| facts.idempotency_key.as_ref()) else { return };
        let Some(name) = path.strip_prefix(names::IN_META) else { return };
        let meta = self.request.origin.meta;
        if let Some(key) = json::get(meta, name).or_else(|| json::at_path(meta, name)).filter(|key| *key != "null") {
            self.scalar(key, path, Place::default());
            if let Some(draft) = self.drafts.iter_mut().find(|draft| draft.name == *path) {
                draft.kind = Kind::Fresh;
                draft.hint = Hint::Is(Kind::Fresh);
            }
        }
    }

    /// An argument that was left out has its default, and so differs from one that was sent with another value.
    fn add_defaults(&mut self) {
        for listed in self.schema.iter().filter(|listed| !listed.name.contains("[]")) {
            let was_sent = self.drafts.iter().any(|draft| draft.name == listed.name);
            let has_room = self.drafts.len() < MAX_ARGUMENTS && !self.is_cut;
            if !was_sent
                && has_room
                && let Some(default) = listed.default.as_deref()
            {
                self.scalar(default, &listed.name, Place::default());
            }
        }
    }

    /// Decides the kinds that depend on the call's other arguments, such as whether a note is its content.
    fn settle_kinds(&mut self) {
        if self.drafts.iter().all(|draft| draft.kind.matters()) {
            return;
        }
        let sent = || self.drafts.iter().filter(|draft| !draft.is_default);
        let objects = || sent().filter(|draft| draft.kind == Kind::Object);
        // To `approve`, a request id is the object whoever else is named. To `resolve_case` it is not, beside a case.
        let is_acted_on = |draft: &Draft| names::words(&draft.name).iter().any(|word| self.hints.tool.acts_on(word));
        let has_its_object = objects().any(|draft| !self.hints.tool.decides() || is_acted_on(draft));
        let is_an_amount = |draft: &Draft| {
            draft.kind == Kind::Choice && draft.values[0].shape == Shape::Number && kinds::is_an_amount(&draft.name)
        };
        let notes_are_the_point = self.hints.tool.takes_text() && !sent().any(is_an_amount);
        let has_content = sent().any(|draft| draft.kind.matters());
        let has_a_point = has_content || sent().any(|draft| draft.hint == Hint::RequestId);
        let creates = self.hints.tool.creates();
        for draft in &mut self.drafts {
            let looks_random = draft.text.len() > MIN_RANDOM_BYTES;
            draft.kind = match (draft.hint, draft.kind) {
                (Hint::RequestId, Kind::Fresh) if has_its_object => Kind::Fresh,
                (Hint::RequestId, Kind::Fresh) if creates && has_content && looks_random => Kind::Content,
                (Hint::RequestId, Kind::Fresh) => Kind::Object,
                (Hint::Note | Hint::Description, Kind::Remark) if notes_are_the_point => Kind::Content,
                (Hint::Note | Hint::Description | Hint::Reason, Kind::Remark) if !has_a_point => Kind::Content,
                (_, kind) => kind,
            };
        }
    }

    /// With `identity`, the values of those arguments. Its names mark an object in calls to other tools too.
    fn objects(&self, experiment: &Experiment) -> Vec<Digest> {
        let facts = experiment.tool(self.request.server, self.request.name);
        let own_paths = facts.and_then(|facts| facts.identity.as_deref()).unwrap_or_default();
        let is_own = |draft: &Draft| own_paths.iter().any(|path| names::lies_under(&draft.name, path));
        let is_narrowed = self.drafts.iter().any(is_own);
        let all_paths = || experiment.tools.iter().flat_map(|tool| tool.identity.iter().flatten());
        let is_object = |draft: &&Draft| {
            if is_narrowed {
                return is_own(draft);
            }
            draft.kind == Kind::Object || all_paths().any(|path| names::leaf(path) == names::leaf(&draft.name))
        };
        let mut objects = Vec::new();
        for value in self.drafts.iter().filter(is_object).flat_map(|draft| &draft.values) {
            let is_telling = value.shape != Shape::Flag && !value.is_empty;
            if is_telling && objects.len() < MAX_OBJECTS && !objects.contains(&value.as_object) {
                objects.push(value.as_object);
            }
        }
        objects
    }

    fn into_arguments(mut self) -> Vec<Argument> {
        let anchors = self.anchors();
        let mut arguments: Vec<Argument> =
            std::mem::take(&mut self.drafts).into_iter().map(|draft| self.argument(draft, &anchors)).collect();
        if self.is_cut {
            let value = self.key.digest(&[json::canonical(self.request.arguments).as_bytes()]);
            let (name, words) = (THE_REST.into(), Words::default());
            arguments.push(Argument {
                name,
                kind: Kind::Content,
                value,
                loose_value: None,
                words,
                is_empty: false,
                is_unlisted: false,
                may_be_made_up: false,
                is_default: false,
            });
        }
        arguments.sort_by(|first, second| first.name.cmp(&second.name));
        arguments
    }

    /// For each item of a list, a hash of what it is about. It keeps an item's quantity with that item in any order.
    fn anchors(&self) -> Vec<u64> {
        if self.items == 0 {
            return Vec::new();
        }
        let mut by_object = vec![0u64; self.items + 1];
        let mut by_choice = vec![0u64; self.items + 1];
        for draft in self.drafts.iter().filter(|draft| draft.name.contains("[]")) {
            let anchors = match draft.kind {
                Kind::Object => &mut by_object,
                Kind::Choice => &mut by_choice,
                Kind::Content | Kind::Remark | Kind::Fresh => continue,
            };
            for (item, value) in draft.values.iter().filter_map(|value| Some((value.item?, value))) {
                anchors[item] = anchors[item].wrapping_add(value.loose.0);
            }
        }
        by_object.into_iter().zip(by_choice).map(|(object, choice)| if object != 0 { object } else { choice }).collect()
    }

    /// A schema often leaves open what is inside an argument, so only the outermost name counts.
    fn is_unlisted(&self, name: &str) -> bool {
        !self.schema.is_empty() && !self.schema.iter().any(|listed| names::lies_under(name, &listed.name))
    }

    fn goes_by_words(&self, draft: &Draft) -> bool {
        let is_prose = draft.values[0].shape == Shape::Prose;
        match draft.kind {
            Kind::Content => true,
            Kind::Remark => draft.hint == Hint::Description,
            Kind::Object => is_prose && !draft.was_supplied && kinds::may_be_coined(&draft.name),
            Kind::Fresh | Kind::Choice => false,
        }
    }

    fn argument(&self, draft: Draft, anchors: &[u64]) -> Argument {
        let in_order = |digest: fn(&Value) -> Digest| {
            draft.values.iter().map(digest).reduce(|all, next| self.key.join(all, next)).unwrap_or_default()
        };
        let anchored = |value: &Value| match value.item.map(|item| anchors[item]) {
            Some(anchor) if anchor != 0 => self.key.join(Digest(anchor), value.loose),
            _ => value.loose,
        };
        let is_a_series = draft.kind == Kind::Choice && draft.values[0].shape == Shape::Number;
        let keeps_order = draft.values.len() > 1
            && ((is_a_series && !draft.name.contains("[].")) || kinds::keeps_order(&draft.name, &self.hints.tool));
        let mut value = in_order(|value| value.exact);
        let loose = if keeps_order {
            in_order(|value| value.loose)
        } else {
            // A sum is the same in any order.
            Digest(draft.values.iter().fold(0, |sum, value| anchored(value).0.wrapping_add(sum)))
        };
        if draft.name.contains("[].") {
            // Which items have this member is part of its value.
            value = self.key.join(value, loose);
        }
        Argument {
            kind: draft.kind,
            value,
            loose_value: if loose == value { None } else { Some(loose) },
            words: if self.goes_by_words(&draft) { Words::of(&draft.text, self.key) } else { Words::default() },
            is_unlisted: self.is_unlisted(&draft.name),
            is_empty: matches!(draft.text.trim(), "" | "[]"),
            is_default: draft.is_default,
            may_be_made_up: draft.may_be_made_up,
            name: draft.name,
        }
    }
}

/// A key that is a name may be stored. Any other is data, such as an address or an id.
pub fn is_a_name(key: &str) -> bool {
    let is_plain = key.chars().all(|letter| letter.is_alphanumeric() || "_-.$".contains(letter));
    let digits = key.bytes().filter(u8::is_ascii_digit).count();
    is_plain && digits <= 2 && digits < key.len() && key.len() <= MAX_KEY_BYTES
}

/// A day is no time of sending, and Slack's `"1712345678.123456"` is the id of a message.
fn is_a_moment(value: &str, scalar: &Scalar) -> bool {
    match scalar.shape {
        Shape::Date => scalar.text.len() > "2030-01-31".len(),
        Shape::Number if value.starts_with('"') => {
            scalar.text.split_once('.').is_none_or(|(_, fraction)| fraction.len() != 6)
        }
        _ => true,
    }
}
