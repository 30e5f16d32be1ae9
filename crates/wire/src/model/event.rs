//! What every format's requests and answers are read into.

use mcpfault_protocol::record::ModelUsage;

use crate::outline::Part;

pub type Emit<'e, 'a> = &'e mut dyn FnMut(ModelEvent<'a>);

#[derive(Clone, Copy, Debug)]
pub enum ModelEvent<'a> {
    /// A string of text or, in a stream, the next piece of one. Reasoning is left out.
    Said(Author, Part<'a>),
    /// The model's reasoning, which counts only towards an estimate of its tokens.
    Thought(Part<'a>),
    Called(CallPiece<'a>),
    Returned(ToolResult<'a>),
    /// In an answer, an id by which the provider keeps it. In a request, the id of what it goes on from.
    KeptAs(Part<'a>),
    /// The tokens so far. A figure that it lacks is zero.
    Used(ModelUsage),
    Ended(Ending),
    /// The last event of a stream, after which a client need not read on.
    Closed,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Author {
    System,
    User,
    Agent,
}

/// A call that the model asks for or, in a stream, a piece of one.
#[derive(Clone, Copy, Debug, Default)]
pub struct CallPiece<'a> {
    /// The same in all the pieces of one call. None for a call that comes whole.
    pub index: Option<u64>,
    pub id: Part<'a>,
    pub name: Part<'a>,
    /// An object, or a string with JSON in it.
    pub arguments: Part<'a>,
    /// `arguments` goes after those of the earlier pieces, and not in their place.
    pub adds: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ToolResult<'a> {
    pub id: Part<'a>,
    pub name: Part<'a>,
    /// A string, a list of parts, or any other JSON.
    pub content: Part<'a>,
    /// The format's own mark for an error.
    pub is_error: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Complete,
    OutputLimit,
    /// The provider wants the request again, to go on with it.
    Paused,
    Error,
}

impl Author {
    /// None for a tool's message, and for a role that we do not know.
    pub fn of(role: &str) -> Option<Author> {
        let is = |name: &str| role.eq_ignore_ascii_case(name);
        if is("user") {
            Some(Author::User)
        } else if is("assistant") || is("model") {
            Some(Author::Agent)
        } else if is("system") || is("developer") {
            Some(Author::System)
        } else {
            None
        }
    }
}

impl<'a> ToolResult<'a> {
    /// Each of its texts as a JSON string or, if it is other JSON, that.
    pub fn pieces(&self) -> impl Iterator<Item = Part<'a>> {
        let is_a_part = |item: Part| item.get("type").is_string() && !item.get("id").is_present();
        let has_parts = self.content.is_array() && self.content.items().all(is_a_part);
        let (parts, whole) = if has_parts { (self.content, None) } else { (Part::default(), Some(self.content)) };
        let text_or_kind = |part: Part<'a>| part.get("text").or(part.get("type"));
        parts.items().map(text_or_kind).chain(whole).filter(|piece| piece.is_present())
    }
}

/// Reads a `content` that is a string, or a list of parts of which some have text.
pub fn read_texts<'a>(author: Author, content: Part<'a>, emit: Emit<'_, 'a>) {
    if content.is_string() {
        emit(ModelEvent::Said(author, content));
    }
    for part in content.items() {
        read_text_part(author, part, emit);
    }
}

pub fn read_text_part<'a>(author: Author, part: Part<'a>, emit: Emit<'_, 'a>) {
    let text = part.get("text").or(part.get("refusal")).or(part.get("thinking"));
    if !text.is_string() {
        return;
    }
    let kind = part.get("type").word();
    let is_thought =
        kind.starts_with("reasoning") || kind.starts_with("thinking") || part.get("thought").json() == "true";
    emit(if is_thought { ModelEvent::Thought(text) } else { ModelEvent::Said(author, text) });
}
