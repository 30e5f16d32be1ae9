//! Whether a read is about a write, so that an agent which makes it has looked whether the write took effect.
//!
//! Like the judgement of sameness it needs only fingerprints, so the guard and the checks agree, on any pod and from a trace.

use super::{
    Argument, ArgumentFingerprint, ArgumentKind, kinds,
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
pub enum Relevance {
    /// It names another object.
    Elsewhere,
    Unknown,
    /// It shares a value with the write, or reads the kind of thing that the write was made on.
    Related,
    /// It reads the kind of thing that the write makes: `get_events`, for `create_event`.
    SameKind,
}

impl Relevance {
    pub fn is_a_look(self) -> bool {
        self >= Relevance::Related
    }
}

/// The write or the read, as far as it is compared with the other.
pub struct ComparedCall<'a> {
    pub tool: &'a ToolName,
    pub input: &'a ArgumentFingerprint,
}

/// What a read has to do with a write. `is_a_status_tool` says that the read's tool is among the write's `statusTools`.
pub fn relevance(write: &ComparedCall, read: &ComparedCall, is_a_status_tool: bool) -> Relevance {
    let lists_its_folder = write.input.folders.iter().any(|folder| read.input.objects.contains(folder));
    if !lists_its_folder && has_another_id(write.input, read.input) {
        return Relevance::Elsewhere;
    }
    let is_of_its_kind = reads_its_kind(write, read);
    if !lists_its_folder && names_another_object(write, read, is_of_its_kind) {
        Relevance::Elsewhere
    } else if write.input.names_only_other_tables(read.input) {
        // One of the read's tables may be a view of the write's.
        Relevance::Unknown
    } else if is_of_its_kind {
        Relevance::SameKind
    } else if is_a_status_tool || lists_its_folder || shares_a_value(write, read) || reads_its_object(write, read) {
        Relevance::Related
    } else {
        Relevance::Unknown
    }
}

/// A fast path for the commonest case of [`names_another_object`], which splits no name into words. In busy traffic
/// most reads end here.
fn has_another_id(write: &ArgumentFingerprint, read: &ArgumentFingerprint) -> bool {
    let is_in = |call: &ArgumentFingerprint, argument: &Argument| {
        call.object_arguments().any(|own| own.loose_digest() == argument.loose_digest())
    };
    let is_an_id = |name: &str| (name.ends_with("_id") || name.ends_with("Id")) && !name.contains("[]");
    let is_another = |own: &Argument| {
        read.object_arguments().any(|theirs| theirs.name == own.name && !is_in(write, theirs)) && !is_in(read, own)
    };
    write.object_arguments().any(|own| is_an_id(&own.name) && is_another(own))
}

fn names_another_object(write: &ComparedCall, read: &ComparedCall, is_of_its_kind: bool) -> bool {
    // Two tools may each call their own kind of thing `id`.
    let is_comparable = |thing: &String| !thing.is_empty() || is_of_its_kind;
    let is_held = |object| write.input.objects.contains(object);
    let names_another = write.input.other_objects(read.input).iter().any(is_comparable);
    names_another && !read.input.objects.iter().all(is_held)
}

/// Whether the read is of the table that the write changed or, with no SQL, their tools' names share a topic.
fn reads_its_kind(write: &ComparedCall, read: &ComparedCall) -> bool {
    if !write.input.tables.is_empty() && !read.input.tables.is_empty() {
        return write.input.shares_a_table(read.input);
    }
    // A server may put its own name before those of all its tools.
    let skipped = match (write.tool.words(), read.tool.words()) {
        ([own, _, _, ..], [theirs, _, _, ..]) if own == theirs => 1,
        _ => 0,
    };
    let written = &write.tool.words()[skipped..];
    topics(&read.tool.words()[skipped..]).any(|topic| topics(written).any(|own| share_a_stem(own, topic)))
}

/// Whether the read's tool is named for an object of the write, as `list_orders` is for a write with an `order_id`.
fn reads_its_object(write: &ComparedCall, read: &ComparedCall) -> bool {
    let mut things = write.input.object_arguments().filter_map(|argument| kinds::thing_named_by(&argument.name));
    things.any(|thing| {
        thing.len() >= MIN_STEM_BYTES && topics(read.tool.words()).any(|topic| share_a_stem(&thing, topic))
    })
}

fn shares_a_value(write: &ComparedCall, read: &ComparedCall) -> bool {
    let is_telling = |argument: &&Argument| argument.kind.matters() && !argument.is_default && !argument.is_empty;
    let is_shared = |own: &Argument, theirs: &Argument| {
        // A small number or a flag is the same value only under the same name.
        let is_a_choice = own.kind == ArgumentKind::Choice && theirs.kind == ArgumentKind::Choice;
        let may_be_equal = !is_a_choice || names::leaf(&own.name) == names::leaf(&theirs.name);
        (may_be_equal && own.loose_digest() == theirs.loose_digest()) || own.is_reworded_as(theirs) == Some(true)
    };
    let is_in_the_read =
        |own: &Argument| read.input.arguments.iter().filter(is_telling).any(|theirs| is_shared(own, theirs));
    write.input.shares_an_object(read.input) || write.input.arguments.iter().filter(is_telling).any(is_in_the_read)
}

/// The words of a tool's name that say what kind of thing it is about.
fn topics(words: &[String]) -> impl Iterator<Item = &str> {
    let says_something =
        |word: &&str| word.len() >= MIN_STEM_BYTES && !verbs::is_reading_verb(word) && !GENERIC_WORDS.contains(word);
    words.iter().map(String::as_str).filter(says_something)
}

/// Whether two words share a stem, as "reserve" and "reservations" do, or "entry" and "entries".
pub fn share_a_stem(first: &str, second: &str) -> bool {
    let [first, second] = [first, second].map(|word| {
        let stem = word.trim_end_matches(['s', 'e', 'i', 'y']);
        if stem.len() >= MIN_STEM_BYTES { stem } else { names::singular(word) }
    });
    first.starts_with(second) || second.starts_with(first)
}
