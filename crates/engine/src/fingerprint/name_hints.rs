//! What the names of a tool and its arguments say. They come again with every call, so each thread remembers them.

use std::{cell::RefCell, rc::Rc};

use mcpfault_protocol::sameness::{
    kinds::{self, NameHint},
    names::ToolName,
};
use rustc_hash::FxHashMap;

/// A cache that reaches its limit is emptied.
const MAX_TOOLS: usize = 256;
const MAX_ARGUMENTS: usize = 64;
const MAX_NAME_BYTES: usize = 256;

thread_local! {
    static HINTS_BY_TOOL: RefCell<FxHashMap<String, Rc<NameHints>>> = RefCell::default();
}

pub struct NameHints {
    pub tool: ToolName,
    pub plainly_reads: bool,
    arguments: RefCell<Vec<(String, NameHint)>>,
}

impl NameHints {
    pub fn for_tool(name: &str) -> Rc<NameHints> {
        HINTS_BY_TOOL.with_borrow_mut(|known| {
            if let Some(hints) = known.get(name) {
                return hints.clone();
            }
            let tool = ToolName::new(name);
            let hints = Rc::new(NameHints { plainly_reads: tool.plainly_reads(), tool, arguments: RefCell::default() });
            if known.len() == MAX_TOOLS {
                known.clear();
            }
            if name.len() <= MAX_NAME_BYTES {
                known.insert(name.into(), hints.clone());
            }
            hints
        })
    }

    pub fn of_argument(&self, name: &str) -> NameHint {
        let mut known = self.arguments.borrow_mut();
        if let Some((_, hint)) = known.iter().find(|(own, _)| own == name) {
            return *hint;
        }
        let hint = kinds::hint(name, &self.tool);
        if known.len() == MAX_ARGUMENTS {
            known.clear();
        }
        if name.len() <= MAX_NAME_BYTES {
            known.push((name.into(), hint));
        }
        hint
    }
}
