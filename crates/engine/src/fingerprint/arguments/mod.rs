//! Takes a call's arguments apart, at any depth, and gives each its kind and its hashes.

mod classify;
mod combine;

use mcpfault_crds::experiment::Experiment;
use mcpfault_protocol::{
    digest::{Digest, HashKey},
    link::ListedArgument,
    sameness::{
        ArgumentFingerprint, ArgumentKind, WordHashes,
        kinds::{self, NameHint, ValueShape},
        names,
    },
};
use mcpfault_wire::json;
use smallvec::SmallVec;

use super::{FingerprintInput, Scalar, ValueUse, name_hints::NameHints, object_digest};
use crate::access;

/// Past any of these limits, the rest of the arguments count as one piece of content.
const MAX_ARGUMENTS: usize = 64;
const MAX_VALUES: usize = 2000;
const MAX_NAME_BYTES: usize = 160;
const MAX_OBJECTS: usize = 64;
const MAX_FOLDERS: usize = 4;
const MAX_KEY_BYTES: usize = 48;
/// A longer text is not the name of something that a result listed.
const MAX_SUPPLIED_BYTES: usize = 120;
/// JSON in a string is read as arguments too, but not JSON in a string in that.
const MAX_INNER_JSON_BYTES: usize = 64 << 10;

/// All the values that go by one name. There are several only inside a list.
struct ArgumentDraft {
    name: String,
    hint: NameHint,
    kind: ArgumentKind,
    values: SmallVec<[HashedValue; 1]>,
    /// The start of its text, for its words.
    text: String,
    is_default: bool,
    /// An earlier result had this very value.
    was_supplied: bool,
    may_be_made_up: bool,
}

impl ArgumentDraft {
    fn add_text(&mut self, text: &str) {
        let start = &text[..text.floor_char_boundary(WordHashes::MAX_TEXT_BYTES)];
        self.text.reserve(start.len() + 1);
        self.text.push_str(start);
        self.text.push(' ');
    }
}

struct HashedValue {
    exact: Digest,
    loose: Digest,
    as_object: Digest,
    shape: ValueShape,
    is_empty: bool,
    /// The item of a list that it is in.
    item: Option<usize>,
}

/// Where a value stands.
#[derive(Clone, Copy, Default)]
struct ValuePosition {
    item: Option<usize>,
    /// The keys on the way here that are data, and so are left out of the name.
    keys: Option<Digest>,
    is_in_a_string: bool,
}

struct ArgumentReader<'a> {
    request: &'a FingerprintInput<'a>,
    key: HashKey,
    hints: &'a NameHints,
    schema: &'a [ListedArgument],
    drafts: Vec<ArgumentDraft>,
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

pub fn read(request: &FingerprintInput, experiment: &Experiment, key: HashKey) -> ArgumentFingerprint {
    let schema = request.listed.and_then(|tool| tool.arguments.as_deref()).unwrap_or_default();
    let hints = &NameHints::for_tool(request.name);
    let mut reader = ArgumentReader {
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
        all if json::is_object(all) => {
            reader.read_members(all, &mut String::with_capacity(64), ValuePosition::default())
        }
        cursor => reader.read_value(cursor, &mut "cursor".into(), ValuePosition::default()),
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
    ArgumentFingerprint {
        arguments: reader.into_arguments(),
        objects,
        nulls,
        tables,
        folders,
        path_endings,
        ..ArgumentFingerprint::default()
    }
}

impl ArgumentReader<'_> {
    fn read_members(&mut self, object: &str, path: &mut String, position: ValuePosition) {
        let length = path.len();
        for member in json::entries(object) {
            let key = member.key().unwrap_or_default();
            if length > 0 {
                path.push('.');
            }
            if is_a_name(&key) {
                path.push_str(&key);
                self.read_value(member.value, path, position);
            } else {
                path.push('*');
                let keys = self.key.join(position.keys.unwrap_or_default(), self.key.digest(&[key.as_bytes()]));
                self.read_value(member.value, path, ValuePosition { keys: Some(keys), ..position });
            }
            path.truncate(length);
        }
    }

    fn read_items(&mut self, list: &str, path: &mut String, position: ValuePosition) {
        let length = path.len();
        for item in json::entries(list) {
            // A list of one plain value says what the value alone does.
            let is_nested = json::is_object(item.value) || json::is_array(item.value);
            if is_nested {
                path.push_str("[]");
            }
            self.items += 1;
            self.read_value(item.value, path, ValuePosition { item: position.item.or(Some(self.items)), ..position });
            path.truncate(length);
        }
    }

    fn read_value(&mut self, value: &str, path: &mut String, position: ValuePosition) {
        if value == "null" {
            let has_room = self.nulls.len() < MAX_ARGUMENTS && path.len() <= MAX_NAME_BYTES;
            if has_room && !self.nulls.contains(path) {
                self.nulls.push(path.clone());
            }
            return;
        }
        // What is not in a list is still read, wherever it stands.
        if position.item.is_some() && self.values >= MAX_VALUES {
            self.is_cut = true;
            return;
        }
        let is_empty = json::entries(value).next().is_none();
        if json::is_object(value) {
            return self.read_members(value, path, position);
        }
        if json::is_array(value) {
            // An empty list may mean "take them all away".
            return if is_empty {
                self.read_scalar("[]", path, position)
            } else {
                self.read_items(value, path, position)
            };
        }
        let may_hold_json = value.starts_with("\"{") || value.starts_with("\"[");
        if may_hold_json && value.len() <= MAX_INNER_JSON_BYTES && !position.is_in_a_string {
            let text = json::string(value).unwrap_or_default();
            if let Ok(inner) = json::check(&text) {
                return self.read_value(inner, path, ValuePosition { is_in_a_string: true, ..position });
            }
        }
        self.read_scalar(value, path, position);
    }

    fn read_scalar(&mut self, value: &str, path: &str, position: ValuePosition) {
        if position.item.is_some() || position.keys.is_some() {
            self.values += 1;
        }
        if position.keys.is_some() && self.values > MAX_VALUES {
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
        let kind = if was_supplied { ArgumentKind::Object } else { self.kind_of(value, &scalar, hint, path) };
        let mut hashed = self.hash(&scalar, hint, position);
        if scalar.had_outer_space {
            // It may count, as at the end of a line that is appended.
            hashed.exact = self.key.digest(&[value.as_bytes()]);
        }
        let sql = self.request.sql.filter(|sql| !sql.normal_form.is_empty() && access::holds_sql(path));
        if let Some(sql) = sql {
            hashed.loose = self.key.digest(&[sql.normal_form.as_bytes()]);
        }
        let is_an_object_of_a_write = kind == ArgumentKind::Object && self.request.may_write;
        let may_be_made_up = is_an_object_of_a_write
            && kinds::may_be_made_up(path, hint, &scalar.text, &self.hints.tool)
            && !(self.request.was_given)(path, &scalar.text);
        if is_an_object_of_a_write {
            self.note_path(&scalar);
        }
        let is_default = position.item.is_none() && self.is_default(path, &scalar);
        let draft = &mut self.drafts[at];
        draft.kind = if draft.values.is_empty() { kind } else { draft.kind.min(kind) };
        draft.is_default = is_default;
        draft.was_supplied = was_supplied;
        draft.may_be_made_up |= may_be_made_up;
        draft.values.push(hashed);
        if draft.text.len() < WordHashes::MAX_TEXT_BYTES {
            match sql {
                Some(sql) => draft.add_text(&sql.summary()),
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
        self.drafts.push(ArgumentDraft {
            name: path.into(),
            hint,
            kind: ArgumentKind::Content,
            values: SmallVec::new(),
            text: String::new(),
            is_default: false,
            was_supplied: false,
            may_be_made_up: false,
        });
        Some(self.drafts.len() - 1)
    }

    /// Only the name decides how a value is hashed, so that two calls agree on it whatever else each pod knows.
    fn hash(&self, scalar: &Scalar, hint: NameHint, position: ValuePosition) -> HashedValue {
        let is_object = hint == NameHint::Is(ArgumentKind::Object);
        let exact_text = if is_object { &scalar.text } else { scalar.as_amount() };
        let exact = self.key.digest(&[exact_text.as_bytes()]);
        let is_long_prose = scalar.shape == ValueShape::Prose && exact_text.len() > MAX_SUPPLIED_BYTES;
        let loose = if is_long_prose {
            exact
        } else {
            let loose_text = scalar.loosely(if is_object { ValueUse::Object } else { ValueUse::Other });
            if loose_text == exact_text { exact } else { self.key.digest(&[loose_text.as_bytes()]) }
        };
        let as_object =
            if is_object || scalar.shape != ValueShape::Number { loose } else { object_digest(scalar, self.key) };
        let under_keys = |digest| position.keys.map_or(digest, |keys| self.key.join(keys, digest));
        HashedValue {
            exact: under_keys(exact),
            loose: under_keys(loose),
            as_object,
            shape: scalar.shape,
            is_empty: matches!(&*scalar.text, "" | "[]"),
            item: position.item,
        }
    }

    /// An `idempotencyKey` of `_meta.NAME` counts as an argument of that name.
    fn add_key_in_meta(&mut self, experiment: &Experiment) {
        let tool_spec = experiment.tool(self.request.server, self.request.name);
        let Some(path) = tool_spec.and_then(|tool_spec| tool_spec.idempotency_key.as_ref()) else { return };
        let Some(name) = path.strip_prefix(names::IN_META) else { return };
        let meta = self.request.origin.meta;
        if let Some(key) = json::get(meta, name).or_else(|| json::at_path(meta, name)).filter(|key| *key != "null") {
            self.read_scalar(key, path, ValuePosition::default());
            if let Some(draft) = self.drafts.iter_mut().find(|draft| draft.name == *path) {
                draft.kind = ArgumentKind::Fresh;
                draft.hint = NameHint::Is(ArgumentKind::Fresh);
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
                self.read_scalar(default, &listed.name, ValuePosition::default());
            }
        }
    }
}

/// A key that is a name may be stored. Any other is data, such as an address or an id.
pub fn is_a_name(key: &str) -> bool {
    let is_plain = key.chars().all(|letter| letter.is_alphanumeric() || "_-.$".contains(letter));
    let digits = key.bytes().filter(u8::is_ascii_digit).count();
    is_plain && digits <= 2 && digits < key.len() && key.len() <= MAX_KEY_BYTES
}
