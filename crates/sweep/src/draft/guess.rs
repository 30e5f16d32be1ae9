//! What can be guessed of a tool from its name, its description and its schema.

use mcpfault_ingest::tools::ToolDefinition;
use mcpfault_protocol::{
    sameness::{
        ArgumentKind,
        kinds::{self, NameHint},
        names::{self, ToolName},
    },
    verbs,
};

/// The resource's limits on a list in `spec.tools`, and on a name in one.
const MAX_NAMES: usize = 32;
const MAX_NAME_BYTES: usize = 256;
const MAX_STATUS_TOOLS: usize = 2;

/// Whether a tool writes: as its server says, or else by its name. None if the name could mean either.
pub fn writes(tool: &ToolDefinition) -> Option<bool> {
    let name = ToolName::new(&tool.name);
    if tool.writes.is_some() {
        tool.writes
    } else if name.plainly_reads() {
        Some(false)
    } else if !name.has_a_plain_writing_verb() && is_described_as_a_read(tool) {
        None
    } else if name.plainly_writes() || !name.hints_at_reading() {
        Some(true)
    } else {
        None
    }
}

fn is_described_as_a_read(tool: &ToolDefinition) -> bool {
    let opening =
        tool.description.split(|letter: char| !letter.is_alphabetic()).next().unwrap_or_default().to_lowercase();
    verbs::is_reading_verb(names::singular(&opening)) || opening == "returns"
}

/// The arguments that identify a write: calls that agree in them are the same write. None unless every other argument
/// is a remark or is made afresh, since two queries of one project, say, are two writes.
pub fn identity(tool: &ToolDefinition) -> Option<Vec<&str>> {
    let required = required(tool);
    let kinds: Vec<(&str, ArgumentKind)> =
        tool.arguments.iter().map(|name| (name.as_str(), kind(tool, name))).collect();
    let is_decisive = |(name, kind): &&(&str, ArgumentKind)| {
        *kind >= ArgumentKind::Choice && required.contains(name) && fits_the_resource(name)
    };
    let names: Vec<&str> = kinds.iter().filter(is_decisive).map(|(name, _)| *name).collect();
    let names_an_object = kinds.iter().filter(is_decisive).any(|(_, kind)| *kind == ArgumentKind::Object);
    if !names_an_object || names.len() > MAX_NAMES {
        return None;
    }
    let is_whole = kinds.iter().all(|(name, kind)| names.contains(name) || !kind.matters());
    is_whole.then_some(names)
}

/// The argument that is the tool's idempotency key. A mere request id does not count: if the server ignored it, the
/// guard would let a repeat through.
pub fn idempotency_key(tool: &ToolDefinition) -> Option<&str> {
    let says_so = |text: &str| text.to_lowercase().contains("idempoten");
    let is_the_key = |name: &&String| {
        let property = &tool.input_schema["properties"][name.as_str()];
        let is_an_id = matches!(kinds::hint(name, &ToolName::new(&tool.name)), NameHint::RequestId);
        let is_described_so = is_an_id && property["description"].as_str().is_some_and(says_so);
        (says_so(name) || is_described_so) && property["type"] != "boolean" && fits_the_resource(name)
    };
    tool.arguments.iter().find(is_the_key).map(String::as_str)
}

/// The reads that are about the same thing, and that can be called with what the write was given.
pub fn status_tools<'a>(write: &ToolDefinition, all: &'a [ToolDefinition]) -> Vec<&'a str> {
    let is_everywhere = |word: &str| all.len() > 2 && all.iter().all(|tool| ToolName::new(&tool.name).mentions(word));
    let mut nouns = names::words(&write.name);
    nouns.retain(|word| word.len() > 2 && !is_everywhere(word));
    let given: Vec<String> = write.arguments.iter().map(|name| names::plain(name)).collect();
    let objects: Vec<String> =
        required(write).iter().filter_map(|name| names::words(name).into_iter().next()).collect();
    let fit = |read: &'a ToolDefinition| {
        let name = ToolName::new(&read.name);
        // The agent can pick from an enum.
        let mut needs = required(read);
        needs.retain(|needed| !read.input_schema["properties"][needed]["enum"].is_array());
        let shared = nouns.iter().filter(|noun| name.mentions(noun)).count();
        let is_about_its_object = !needs.is_empty() && objects.iter().any(|object| name.mentions(object));
        let can_be_asked = needs.iter().all(|needed| given.contains(&names::plain(needed)));
        let is_tied = !needs.is_empty() || given.is_empty() || name.mentions("status");
        let rank = (shared, name.mentions("status"), needs.len());
        (can_be_asked && is_tied && (shared > 0 || is_about_its_object)).then_some((rank, read.name.as_str()))
    };
    let reads = all.iter().filter(|tool| writes(tool) == Some(false) && tool.name.len() <= MAX_NAME_BYTES);
    let fits: Vec<_> = reads.filter_map(fit).collect();
    let best = fits.iter().map(|(rank, _)| *rank).max();
    fits.into_iter().filter(|(rank, _)| Some(*rank) == best).map(|(_, name)| name).take(MAX_STATUS_TOOLS).collect()
}

fn required(tool: &ToolDefinition) -> Vec<&str> {
    tool.input_schema["required"].as_array().into_iter().flatten().filter_map(|name| name.as_str()).collect()
}

fn fits_the_resource(name: &str) -> bool {
    !name.is_empty() && name.len() <= MAX_NAME_BYTES
}

fn kind(tool: &ToolDefinition, argument: &str) -> ArgumentKind {
    let property = &tool.input_schema["properties"][argument];
    let is_a_choice =
        ["number", "integer", "boolean"].iter().any(|kind| property["type"] == *kind) || property["enum"].is_array();
    let name = ToolName::new(&tool.name);
    match kinds::hint(argument, &name) {
        NameHint::RequestId if name.decides() => ArgumentKind::Object,
        NameHint::Is(kind) => kind,
        NameHint::RequestId | NameHint::TimeOfSending => ArgumentKind::Fresh,
        NameHint::Reason => ArgumentKind::Remark,
        NameHint::Nothing if is_a_choice => ArgumentKind::Choice,
        // A note may be all that tells two writes apart.
        NameHint::Note | NameHint::Description | NameHint::Nothing => ArgumentKind::Content,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Map, json};

    use super::*;

    /// An argument that ends in `?` is optional, and one that begins with `#` is a number.
    fn tool(name: &str, arguments: &str) -> ToolDefinition {
        let bare = |word: &str| word.trim_matches(['#', '?']).to_owned();
        let property =
            |word: &str| (bare(word), json!({"type": if word.starts_with('#') { "number" } else { "string" }}));
        let properties: Map<_, _> = arguments.split_whitespace().map(property).collect();
        let required: Vec<_> = arguments.split_whitespace().filter(|word| !word.ends_with('?')).map(bare).collect();
        ToolDefinition::read(&json!({"name": name, "inputSchema": {"properties": properties, "required": required}}))
    }

    #[test]
    fn a_tool_with_no_annotations_writes_unless_its_name_suggests_otherwise() {
        for (name, wanted) in [
            ("chat_post_message", Some(true)),
            ("bookTable", Some(true)),
            ("chat_list_rooms", Some(false)),
            ("room_history", None),
            ("prune_list", None),
            ("post_read", None),
        ] {
            assert_eq!(writes(&tool(name, "room_id")), wanted, "{name}");
        }
        let described = ToolDefinition { description: "Shows a day's visits.".into(), ..tool("day_sheet", "day") };
        assert_eq!(writes(&described), None);
    }

    #[test]
    fn identity_is_offered_only_where_it_cannot_take_two_writes_for_one() {
        for (name, arguments, wanted) in [
            ("pay_fine", "ticket_id #sum reason? requestId?", Some("sum ticket_id")),
            ("post_message", "channel_id text", None),
            ("execute_sql", "project_id query", None),
            ("update_room", "room_id topic? #seats?", None),
            ("add_entry", "diary_id note", None),
            ("add_line", "invoice_id #quantity description", None),
            ("broadcast", "text", None),
        ] {
            let tool = tool(name, arguments);
            let found = identity(&tool).map(|mut names| {
                names.sort_unstable();
                names.join(" ")
            });
            assert_eq!(found.as_deref(), wanted, "{name}");
        }
    }

    #[test]
    fn only_an_argument_that_says_so_is_an_idempotency_key() {
        assert_eq!(idempotency_key(&tool("pay", "request_id Idempotency-Key?")), Some("Idempotency-Key"));
        assert_eq!(idempotency_key(&tool("pay", "request_id nonce")), None);
    }

    #[test]
    fn a_status_tool_is_about_the_same_thing_and_needs_nothing_that_the_agent_lacks() {
        let all = [
            tool("lib_renew_loan", "loanId"),
            tool("lib_post_notice", "branch_id text"),
            tool("lib_ring_bell", ""),
            tool("lib_get_loan", "loan_id"),
            tool("lib_get_loan_status", "loan_id"),
            tool("lib_get_notice", "notice_id"),
            tool("lib_get_branch_board", "branch_id"),
        ];
        let found: Vec<_> = all[..3].iter().map(|write| status_tools(write, &all)).collect();
        assert_eq!(found, [vec!["lib_get_loan_status"], vec!["lib_get_branch_board"], vec![]]);
    }
}
