//! The names that are known to exist: from the servers' lists, and from the calls.

use std::collections::{BTreeMap, BTreeSet};

use mcpfault_crds::matching::Method;
use mcpfault_protocol::{
    link::{ListedTool, Page},
    record::{Answer, Call},
};
use serde::{Deserialize, Serialize};

const MAX_TOOLS: usize = 1000;
const MAX_ARGUMENTS: usize = 200;
const MAX_HEADERS: usize = 64;

/// What the servers have listed. It is stored with a trace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolLists(pub BTreeMap<String, ToolList>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ToolList {
    pub tools: BTreeSet<String>,
    /// Those of them that write, by their annotations or else by their names.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub writers: BTreeSet<String>,
    /// By tool, where its schema says. Kept only for the tools whose arguments the experiment names.
    pub arguments: BTreeMap<String, BTreeSet<String>>,
    has_first_page: bool,
    has_last_page: bool,
    is_cut: bool,
}

impl ToolList {
    pub fn is_whole(&self) -> bool {
        self.has_first_page && self.has_last_page && !self.is_cut
    }

    pub fn add(&mut self, tools: &[ListedTool], page: Page, keeps_arguments: impl Fn(&str) -> bool) {
        self.has_first_page |= page.is_first;
        self.has_last_page |= page.is_last;
        for tool in tools {
            self.is_cut |= self.tools.len() >= MAX_TOOLS && !self.tools.contains(&tool.name);
            if self.is_cut {
                return;
            }
            self.tools.insert(tool.name.clone());
            if tool.is_taken_to_write() {
                self.writers.insert(tool.name.clone());
            }
            if let Some(arguments) = &tool.arguments
                && keeps_arguments(&tool.name)
            {
                let known = self.arguments.entry(tool.name.clone()).or_default();
                let room = MAX_ARGUMENTS.saturating_sub(known.len());
                known.extend(arguments.iter().take(room).map(|argument| argument.name.clone()));
            }
        }
    }
}

/// What the calls have shown.
#[derive(Default)]
pub struct NamesInCalls {
    /// The names of the arguments, by server and then by tool.
    pub tools: BTreeMap<String, BTreeMap<String, BTreeSet<String>>>,
    /// The headers of the calls that lacked the conversation's. None until there is such a call.
    pub headers: Option<BTreeSet<String>>,
    pub has_conversations: bool,
}

impl NamesInCalls {
    /// True if any name was new.
    pub fn add(&mut self, server: &str, call: &Call, answer: &Answer) -> bool {
        if call.method != Method::CallTool {
            return false;
        }
        // A stored trace may lack fingerprints, and then has none of these names.
        let Some(fingerprint) = &call.fingerprint else { return false };
        let mut is_news = self.add_headers(call);
        if answer.unknown_tool {
            return is_news;
        }
        if !self.tools.contains_key(server) {
            self.tools.insert(server.into(), BTreeMap::new());
        }
        let Some(tools) = self.tools.get_mut(server) else { return is_news };
        if !tools.contains_key(&call.tool) && tools.len() < MAX_TOOLS {
            tools.insert(call.tool.clone(), BTreeSet::new());
            is_news = true;
        }
        if let Some(known) = tools.get_mut(&call.tool) {
            is_news |=
                add_names(known, fingerprint.input.arguments.iter().map(|argument| &argument.name), MAX_ARGUMENTS);
        }
        is_news
    }

    fn add_headers(&mut self, call: &Call) -> bool {
        if call.in_conversation {
            return !std::mem::replace(&mut self.has_conversations, true);
        }
        let is_first = self.headers.is_none();
        add_names(self.headers.get_or_insert_default(), call.header_names.iter(), MAX_HEADERS) || is_first
    }
}

fn add_names<'a>(known: &mut BTreeSet<String>, names: impl Iterator<Item = &'a String>, most: usize) -> bool {
    let before = known.len();
    for name in names {
        if known.len() < most && !known.contains(name) {
            known.insert(name.clone());
        }
    }
    known.len() > before
}
