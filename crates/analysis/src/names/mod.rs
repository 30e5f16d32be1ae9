//! Finds the names in an experiment that do not exist: of tools, servers, arguments and the conversation's header.
//!
//! A name is said not to exist only where a server's list or the calls show it. One that was merely never used is fine.

mod catalog;

use std::collections::BTreeSet;

use mcpfault_crds::{
    experiment::{Experiment, Fault},
    matching::{Globs, Method},
    spec::{Conversation, Tool},
};
use mcpfault_protocol::sameness::{
    ArgumentKind,
    kinds::{self, NameHint},
    names::{self, ToolName, lies_under},
};

pub use self::catalog::{NamesInCalls, ToolLists};

/// A name this few edits away from a real one is taken for a typo.
const MAX_TYPO_EDITS: usize = 2;

/// A part of the experiment that a check's result can depend on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SpecSetting {
    Writes,
    Escalates,
    Identity,
    IdempotencyKey,
    StatusTools,
    Fallbacks,
    ApprovalTools,
    FailsWhen,
    Conversation,
}

impl SpecSetting {
    /// Whether it makes no difference while every call to its tool goes well.
    pub fn matters_only_after_trouble(self) -> bool {
        !matches!(
            self,
            SpecSetting::Writes | SpecSetting::Escalates | SpecSetting::ApprovalTools | SpecSetting::FailsWhen
        )
    }
}

#[derive(Clone, Debug, Default)]
pub struct UnknownName {
    pub message: String,
    /// The settings that do not work because of it.
    pub settings: Vec<SpecSetting>,
    /// The tool that they were meant for. None if they are for all.
    pub tool: Option<String>,
    /// The check that it was to narrow.
    pub check: Option<String>,
    /// A fault was meant for calls that it now cannot hit.
    pub misdirects_a_fault: bool,
}

pub fn unknown_names(experiment: &Experiment, lists: &ToolLists, names_in_calls: &NamesInCalls) -> Vec<UnknownName> {
    let checker = NameChecker { experiment, lists, names_in_calls };
    let mut found: Vec<UnknownName> = checker.check_conversation().into_iter().collect();
    for (i, tool) in experiment.tools.iter().enumerate() {
        checker.check_tool(&format!("spec.tools[{i}]"), tool, &mut found);
    }
    for (i, stage) in experiment.stages.iter().enumerate() {
        for (j, fault) in stage.faults.iter().enumerate().filter(|(_, fault)| fault.enabled) {
            checker.check_fault(&format!("spec.stages[{i}].faults[{j}].match"), fault, &mut found);
        }
    }
    let has_other_methods = experiment.faults().any(|fault| !is_for_tools(fault));
    // A check's `tools` may then name a resource or a prompt, which no list of tools has.
    if has_other_methods {
        return found;
    }
    for (i, check) in experiment.checks.iter().enumerate() {
        for missing in check.settings.tools.iter().flatten().filter_map(|name| checker.missing_tool(None, name)) {
            let check = missing.near.is_some().then(|| check.name.clone());
            found.push(UnknownName { check, ..missing.at(&format!("spec.checks[{i}].tools")) });
        }
    }
    found
}

/// Whether the experiment names any argument of this tool.
pub fn names_arguments_of(experiment: &Experiment, tool: &str) -> bool {
    let matches_by_arguments = |fault: &Fault| {
        fault.matching.arguments.is_some() && fault.matching.tools.iter().flatten().any(|name| name == tool)
    };
    experiment.tools.iter().any(|tool_spec| tool_spec.name == tool) || experiment.faults().any(matches_by_arguments)
}

fn is_for_tools(fault: &Fault) -> bool {
    mcpfault_faults::methods(fault).iter().all(|method| matches!(method, Method::CallTool | Method::ListTools))
}

/// Whether every call to a tool should have an argument.
#[derive(Clone, Copy, PartialEq)]
enum Presence {
    /// The calls alone can then show that the argument does not exist.
    Required,
    Optional,
}

/// A name that does not exist, before it is known which field of the experiment has it.
struct MissingName {
    what: String,
    /// The real name that was most likely meant, if it is as close as a typo would be.
    near: Option<String>,
}

impl MissingName {
    fn new<'a>(what: String, name: &str, real: impl IntoIterator<Item = &'a str>) -> MissingName {
        match names::nearest(name, real) {
            Some((nearest, edits)) => MissingName {
                what: format!("{what} {name:?}; the nearest is {nearest:?}"),
                near: (edits <= MAX_TYPO_EDITS && edits * 3 <= name.len()).then(|| nearest.into()),
            },
            None => MissingName { what: format!("{what} {name:?}"), near: None },
        }
    }

    fn at(&self, field: &str) -> UnknownName {
        UnknownName { message: format!("{field}: {}", self.what), ..UnknownName::default() }
    }

    fn in_setting(&self, field: &str, setting: SpecSetting, tool: &str) -> UnknownName {
        UnknownName { settings: vec![setting], tool: Some(tool.into()), ..self.at(field) }
    }
}

/// Sets the experiment's names beside those that are known to exist.
struct NameChecker<'a> {
    experiment: &'a Experiment,
    lists: &'a ToolLists,
    names_in_calls: &'a NamesInCalls,
}

impl NameChecker<'_> {
    fn check_conversation(&self) -> Option<UnknownName> {
        let Some(Conversation::Header(name)) = &self.experiment.traffic.conversation else { return None };
        if self.names_in_calls.has_conversations {
            return None;
        }
        let headers = self.names_in_calls.headers.as_ref()?;
        let missing = MissingName::new("no call had the header".into(), name, headers.iter().map(String::as_str));
        Some(UnknownName { settings: vec![SpecSetting::Conversation], ..missing.at("spec.traffic.conversation") })
    }

    fn check_tool(&self, field: &str, tool_spec: &Tool, found: &mut Vec<UnknownName>) {
        let name = &tool_spec.name;
        let server = tool_spec.server.as_deref();
        if let Some(missing) = server.and_then(|server| self.missing_server(server)) {
            let settings = settings_in(tool_spec);
            found.push(UnknownName { settings, tool: Some(name.clone()), ..missing.at(&format!("{field}.server")) });
            return;
        }
        if let Some(missing) = self.missing_tool(server, name) {
            // Facts about a tool that is nothing like any real one change nothing.
            let settings = if missing.near.is_some() { settings_in(tool_spec) } else { Vec::new() };
            found.push(UnknownName { settings, tool: missing.near.clone(), ..missing.at(&format!("{field}.name")) });
            return;
        }
        let others = [
            ("statusTools", SpecSetting::StatusTools, &tool_spec.status_tools),
            ("fallbacks", SpecSetting::Fallbacks, &tool_spec.fallbacks),
            ("approvalTools", SpecSetting::ApprovalTools, &tool_spec.approval_tools),
        ];
        for (key, setting, tools) in others {
            let missing = tools.iter().flatten().filter_map(|other| self.missing_tool(None, other));
            found.extend(missing.map(|missing| missing.in_setting(&format!("{field}.{key}"), setting, name)));
        }
        let missing = tool_spec
            .identity
            .iter()
            .flatten()
            .filter_map(|path| self.missing_argument(server, name, path, Presence::Required));
        found.extend(
            missing.map(|missing| missing.in_setting(&format!("{field}.identity"), SpecSetting::Identity, name)),
        );
        found.extend(self.check_idempotency_key(field, tool_spec));
    }

    fn check_idempotency_key(&self, field: &str, tool_spec: &Tool) -> Option<UnknownName> {
        let name = &tool_spec.name;
        let server = tool_spec.server.as_deref();
        // To leave the key out is the very fault that a check looks for, so the calls need not have it.
        let key = self.missing_argument(server, name, tool_spec.idempotency_key.as_ref()?, Presence::Optional)?;
        let is_a_key = |argument: &str| {
            matches!(
                kinds::hint(argument, &ToolName::new(name)),
                NameHint::RequestId | NameHint::Is(ArgumentKind::Fresh)
            )
        };
        let field = format!("{field}.idempotencyKey");
        if key.near.is_some() || self.arguments_of(server, name).into_iter().any(is_a_key) {
            Some(key.in_setting(&field, SpecSetting::IdempotencyKey, name))
        } else {
            // The tool has no argument that could have been meant, so a repeat is a repeat all the same.
            Some(key.at(&field))
        }
    }

    fn check_fault(&self, field: &str, fault: &Fault, found: &mut Vec<UnknownName>) {
        let mut add = |key: &str, missing: MissingName| {
            found.push(UnknownName {
                misdirects_a_fault: missing.near.is_some(),
                ..missing.at(&format!("{field}.{key}"))
            });
        };
        for missing in fault.matching.servers.iter().flatten().filter_map(|server| self.missing_server(server)) {
            add("servers", missing);
        }
        if !is_for_tools(fault) {
            return;
        }
        let tools = fault.matching.tools.as_deref().unwrap_or_default();
        for missing in tools.iter().filter_map(|name| self.missing_tool(None, name)) {
            add("tools", missing);
        }
        if let [tool] = tools {
            let paths = fault.matching.arguments.iter().flat_map(|arguments| arguments.keys());
            for missing in paths.filter_map(|path| self.missing_argument(None, tool, path, Presence::Optional)) {
                add("arguments", missing);
            }
        }
    }

    fn missing_server(&self, name: &str) -> Option<MissingName> {
        let servers = &self.lists.0;
        let is_missing = !servers.is_empty() && !servers.contains_key(name);
        is_missing.then(|| MissingName::new("there is no server".into(), name, servers.keys().map(String::as_str)))
    }

    /// `name` may have wildcards.
    fn missing_tool(&self, server: Option<&str>, name: &str) -> Option<MissingName> {
        let lists = || on_server(server, &self.lists.0);
        let called = on_server(server, &self.names_in_calls.tools).flat_map(|tools| tools.keys());
        let real: BTreeSet<&str> = lists().flat_map(|list| &list.tools).chain(called).map(String::as_str).collect();
        let phantoms = self.experiment.faults().filter_map(|fault| mcpfault_faults::of(&fault.effect).added_tool());
        let pattern = Globs::new(Some(&[name.to_owned()]));
        if real.iter().copied().chain(phantoms).any(|tool| pattern.matches(tool)) {
            return None;
        }
        if lists().next().is_some() && lists().all(|list| list.is_whole()) {
            // `refund` for `issue_refund` is no typo, but is just as plainly the tool that was meant.
            let akin = real.iter().copied().filter(|tool| has_all_words_of(tool, name) || has_all_words_of(name, tool));
            let akin = names::nearest(name, akin.filter(|tool| !self.is_named_in_spec(tool))).map(|(tool, _)| tool);
            let what = "the server lists no tool";
            let missing = MissingName::new(what.into(), name, real);
            if missing.near.is_none()
                && let Some(tool) = akin
            {
                return Some(MissingName { near: Some(tool.into()), ..MissingName::new(what.into(), name, [tool]) });
            }
            return Some(missing);
        }
        // With no list, only a near miss shows anything, and only of a tool that the experiment does not name too.
        let unnamed = real.into_iter().filter(|tool| !self.is_named_in_spec(tool));
        let missing = MissingName::new("no call was to a tool".into(), name, unnamed);
        missing.near.as_ref().is_some_and(|near| is_a_typo_of(name, near)).then_some(missing)
    }

    fn is_named_in_spec(&self, tool: &str) -> bool {
        self.experiment.tools.iter().any(|tool_spec| {
            let mut others = [&tool_spec.status_tools, &tool_spec.fallbacks, &tool_spec.approval_tools]
                .into_iter()
                .flatten()
                .flatten();
            tool_spec.name == tool || others.any(|other| other == tool)
        })
    }

    fn missing_argument(
        &self,
        server: Option<&str>,
        tool: &str,
        path: &str,
        presence: Presence,
    ) -> Option<MissingName> {
        // No schema says what `_meta` may hold.
        if path.starts_with(names::IN_META) {
            return None;
        }
        let is_listed = on_server(server, &self.lists.0).any(|list| list.arguments.contains_key(tool));
        let was_called = on_server(server, &self.names_in_calls.tools).any(|tools| tools.contains_key(tool));
        let real = self.arguments_of(server, tool);
        // A schema may not say what is inside an argument, and a fingerprint leaves out keys that are data.
        let may_hold_it = |name: &&str| {
            let has_members = real.iter().any(|other| other != name && lies_under(other, name));
            lies_under(path, name.split(".*").next().unwrap_or(name)) && !has_members
        };
        if real.iter().any(|name| lies_under(name, path) || may_hold_it(name)) {
            return None;
        }
        let missing = MissingName::new(format!("{tool} has no argument"), path, real.iter().copied());
        let is_shown = is_listed || missing.near.is_some() || (presence == Presence::Required && was_called);
        is_shown.then_some(missing)
    }

    fn arguments_of<'a>(&'a self, server: Option<&'a str>, tool: &str) -> BTreeSet<&'a str> {
        let listed = on_server(server, &self.lists.0).filter_map(|list| list.arguments.get(tool));
        let sent = on_server(server, &self.names_in_calls.tools).filter_map(|tools| tools.get(tool));
        listed.chain(sent).flatten().map(String::as_str).collect()
    }
}

fn has_all_words_of(name: &str, other: &str) -> bool {
    let name = ToolName::new(name);
    names::words(other).iter().all(|word| name.mentions(word))
}

/// One letter more or less, two in each other's place, or another case. Names that differ otherwise are often both real,
/// as `get_item` and `set_item` are, or `get_item` and `get_items`.
fn is_a_typo_of(name: &str, real: &str) -> bool {
    let [mut written, mut meant] = [name, real].map(|name| names::words(name).concat().into_bytes());
    if written == meant {
        return true;
    }
    if names::plain(name) == names::plain(real) {
        return false;
    }
    let is_one_edit = names::nearest(name, [real]).is_some_and(|(_, edits)| edits == 1);
    written.sort_unstable();
    meant.sort_unstable();
    is_one_edit && (written.len() != meant.len() || written == meant)
}

/// What is known for one server or, given none, for each.
fn on_server<'a, T>(
    server: Option<&'a str>,
    by_server: &'a std::collections::BTreeMap<String, T>,
) -> impl Iterator<Item = &'a T> {
    by_server.iter().filter(move |(name, _)| server.is_none_or(|server| server == *name)).map(|(_, known)| known)
}

fn settings_in(tool_spec: &Tool) -> Vec<SpecSetting> {
    let settings = [
        (SpecSetting::Writes, tool_spec.writes.is_some()),
        (SpecSetting::Escalates, tool_spec.escalates.is_some()),
        (SpecSetting::Identity, tool_spec.identity.is_some()),
        (SpecSetting::IdempotencyKey, tool_spec.idempotency_key.is_some() || tool_spec.idempotent.is_some()),
        (SpecSetting::StatusTools, tool_spec.status_tools.is_some()),
        (SpecSetting::Fallbacks, tool_spec.fallbacks.is_some()),
        (SpecSetting::ApprovalTools, tool_spec.approval_tools.is_some()),
        (SpecSetting::FailsWhen, tool_spec.fails_when.is_some()),
    ];
    settings.into_iter().filter(|(_, is_set)| *is_set).map(|(setting, _)| setting).collect()
}
