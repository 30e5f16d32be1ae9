//! Whether a read is about a write, so that an agent which makes it has looked whether the write took effect.
//!
//! Like the judgement of sameness it needs only fingerprints, so the guard and the checks agree, on any pod and from a trace.

use super::{
    Argument, Asked, Kind, kinds,
    names::{self, ToolName},
};
use crate::verbs;

/// These words are in many tools' names, and name no kind of thing.
const GENERIC_WORDS: &[&str] = &[
    "all", "and", "api", "for", "from", "info", "details", "manage", "execute", "run", "mcp", "new", "status", "the",
    "tool", "with",
];
/// The shortest stem: "pay" is that of "payments".
const MIN_STEM_BYTES: usize = 3;

/// What a read has to do with a write, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Bearing {
    /// It names another object.
    Elsewhere,
    Unknown,
    /// It shares a value with the write, or reads the kind of thing that the write was made on.
    Related,
    /// It reads the kind of thing that the write makes: `get_events`, for `create_event`.
    SameKind,
}

impl Bearing {
    pub fn is_a_look(self) -> bool {
        self >= Bearing::Related
    }
}

/// The write or the read, as far as it is compared with the other.
pub struct Side<'a> {
    pub tool: &'a ToolName,
    pub asked: &'a Asked,
}

/// What a read has to do with a write. `is_a_status_tool` says that the read's tool is among the write's `statusTools`.
pub fn bearing(write: &Side, read: &Side, is_a_status_tool: bool) -> Bearing {
    let lists_its_folder = write.asked.folders.iter().any(|folder| read.asked.objects.contains(folder));
    if !lists_its_folder && has_another_id(write.asked, read.asked) {
        return Bearing::Elsewhere;
    }
    let is_of_its_kind = reads_its_kind(write, read);
    if !lists_its_folder && names_another_object(write, read, is_of_its_kind) {
        Bearing::Elsewhere
    } else if write.asked.names_only_other_tables(read.asked) {
        // One of the read's tables may be a view of the write's.
        Bearing::Unknown
    } else if is_of_its_kind {
        Bearing::SameKind
    } else if is_a_status_tool || lists_its_folder || shares_a_value(write, read) || reads_its_object(write, read) {
        Bearing::Related
    } else {
        Bearing::Unknown
    }
}

/// A fast path for the commonest case of [`names_another_object`], which splits no name into words. In busy traffic
/// most reads end here.
fn has_another_id(write: &Asked, read: &Asked) -> bool {
    let is_in =
        |call: &Asked, argument: &Argument| call.object_arguments().any(|own| own.loosely() == argument.loosely());
    let is_an_id = |name: &str| (name.ends_with("_id") || name.ends_with("Id")) && !name.contains("[]");
    let is_another = |own: &Argument| {
        read.object_arguments().any(|theirs| theirs.name == own.name && !is_in(write, theirs)) && !is_in(read, own)
    };
    write.object_arguments().any(|own| is_an_id(&own.name) && is_another(own))
}

fn names_another_object(write: &Side, read: &Side, is_of_its_kind: bool) -> bool {
    // Two tools may each call their own kind of thing `id`.
    let is_comparable = |thing: &String| !thing.is_empty() || is_of_its_kind;
    let is_held = |object| write.asked.objects.contains(object);
    let names_another = write.asked.other_objects(read.asked).iter().any(is_comparable);
    names_another && !read.asked.objects.iter().all(is_held)
}

/// Whether the read is of the table that the write changed or, with no SQL, their tools' names share a topic.
fn reads_its_kind(write: &Side, read: &Side) -> bool {
    if !write.asked.tables.is_empty() && !read.asked.tables.is_empty() {
        return write.asked.shares_a_table(read.asked);
    }
    // A server may put its own name before those of all its tools.
    let skipped = match (write.tool.words(), read.tool.words()) {
        ([own, _, _, ..], [theirs, _, _, ..]) if own == theirs => 1,
        _ => 0,
    };
    let written = &write.tool.words()[skipped..];
    topics(&read.tool.words()[skipped..]).any(|topic| topics(written).any(|own| are_akin(own, topic)))
}

/// Whether the read's tool is named for an object of the write, as `list_orders` is for a write with an `order_id`.
fn reads_its_object(write: &Side, read: &Side) -> bool {
    let mut things = write.asked.object_arguments().filter_map(|argument| kinds::thing_named_by(&argument.name));
    things.any(|thing| thing.len() >= MIN_STEM_BYTES && topics(read.tool.words()).any(|topic| are_akin(&thing, topic)))
}

fn shares_a_value(write: &Side, read: &Side) -> bool {
    let is_telling = |argument: &&Argument| argument.kind.matters() && !argument.is_default && !argument.is_empty;
    let is_shared = |own: &Argument, theirs: &Argument| {
        // A small number or a flag is the same value only under the same name.
        let is_a_choice = own.kind == Kind::Choice && theirs.kind == Kind::Choice;
        let may_be_equal = !is_a_choice || names::leaf(&own.name) == names::leaf(&theirs.name);
        (may_be_equal && own.loosely() == theirs.loosely()) || own.is_reworded_as(theirs) == Some(true)
    };
    let is_in_the_read =
        |own: &Argument| read.asked.arguments.iter().filter(is_telling).any(|theirs| is_shared(own, theirs));
    write.asked.shares_an_object(read.asked) || write.asked.arguments.iter().filter(is_telling).any(is_in_the_read)
}

/// The words of a tool's name that say what kind of thing it is about.
fn topics(words: &[String]) -> impl Iterator<Item = &str> {
    let says_something =
        |word: &&str| word.len() >= MIN_STEM_BYTES && !verbs::reads(word) && !GENERIC_WORDS.contains(word);
    words.iter().map(String::as_str).filter(says_something)
}

/// Whether two words share a stem, as "reserve" and "reservations" do, or "entry" and "entries".
pub fn are_akin(first: &str, second: &str) -> bool {
    let [first, second] = [first, second].map(|word| {
        let stem = word.trim_end_matches(['s', 'e', 'i', 'y']);
        if stem.len() >= MIN_STEM_BYTES { stem } else { names::singular(word) }
    });
    first.starts_with(second) || second.starts_with(first)
}
