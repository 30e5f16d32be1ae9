//! Whether a call reads or writes, where its tool does both: by its SQL, or by an argument such as `action`.

pub mod sql;

use mcpfault_protocol::{
    sameness::names::{self, ToolName},
    verbs,
};
use mcpfault_wire::json;

use self::sql::Sql;

const SQL_ARGUMENTS: &[&str] = &["sql", "query", "statement", "sqlquery", "sqlstatement", "querie"];
const PARAMETER_ARGUMENTS: &[&str] = &["params", "parameters", "args", "values", "bindings"];
const ACTION_ARGUMENTS: &[&str] =
    &["action", "method", "httpmethod", "operation", "op", "command", "subcommand", "verb"];
const MAX_ACTION_BYTES: usize = 48;
/// HTTP's other methods that change nothing, and the like.
const READING_ACTIONS: &[&str] =
    &["head", "options", "select", "query", "history", "info", "status", "summary", "overview"];
/// Beside one of these, `status` and `list` may be verbs that write.
const VALUE_ARGUMENTS: &[&str] = &["value", "newvalue", "price", "amount", "body", "content", "data"];

/// What a call's arguments say that it does.
pub enum CallOperation {
    Sql(Sql),
    /// Such as `list` or `add_comment`, which reads as a tool's name does.
    Action(ToolName),
}

impl CallOperation {
    /// None for a tool that does one thing, whatever its arguments. `arguments` are JSON.
    pub fn of(tool: &str, arguments: &str) -> Option<CallOperation> {
        let OperationArguments { actions, statements, is_surely_sql } = OperationArguments::read(tool, arguments)?;
        if actions.is_empty() && statements.is_empty() {
            return None;
        }
        let tool = ToolName::new(tool);
        if !tool.leaves_the_act_open() {
            return None;
        }
        // Of several, the one that may write counts.
        let action = actions.iter().map(|action| action_named(action)).min_by_key(only_reads);
        if statements.is_empty() {
            let may_write_after_all = action.as_ref().is_some_and(only_reads) && sets_a_value(arguments);
            if may_write_after_all {
                return None;
            }
            return action.map(CallOperation::Action);
        }
        let sql = match Sql::parse(&statements.join(";\n"), &parameters(arguments)) {
            Some(sql) => sql,
            None if is_surely_sql || tool.mentions("sql") => Sql::unreadable(),
            None => return action.map(CallOperation::Action),
        };
        // An action such as `save` writes even if the SQL that it saves only reads.
        if let Some(action) = action
            && !sql.writes
            && !only_reads(&action)
            && !action.only_dispatches()
        {
            return Some(CallOperation::Action(action));
        }
        Some(CallOperation::Sql(sql))
    }

    /// None if the action's name does not say, in which case the call may write.
    pub fn writes(&self) -> Option<bool> {
        match self {
            CallOperation::Sql(sql) => Some(sql.writes),
            CallOperation::Action(action) if only_reads(action) => Some(false),
            CallOperation::Action(action) => action.plainly_writes().then_some(true),
        }
    }
}

/// The arguments of a call that may say what it does.
#[derive(Default)]
struct OperationArguments {
    actions: Vec<String>,
    statements: Vec<String>,
    /// An argument's name says that it holds SQL, as `sql` does and `query` does not.
    is_surely_sql: bool,
}

impl OperationArguments {
    /// None if the arguments are not a JSON object.
    fn read(tool: &str, arguments: &str) -> Option<OperationArguments> {
        let mut found = OperationArguments::default();
        for member in json::entries(arguments) {
            let name = member.key()?;
            // As in `call_service {"service": "get_items"}`.
            if tool.strip_prefix("call_") == Some(&name) {
                found.actions.extend(strings_in(member.value));
                continue;
            }
            if !may_say_what_is_done(&name) {
                continue;
            }
            let name = names::plain(&name);
            if SQL_ARGUMENTS.contains(&name.as_str()) {
                found.is_surely_sql |= name.starts_with("sql");
                found.statements.extend(strings_in(member.value));
            } else if ACTION_ARGUMENTS.contains(&name.as_str()) {
                found.actions.extend(strings_in(member.value));
            }
        }
        Some(found)
    }
}

pub fn holds_sql(argument: &str) -> bool {
    SQL_ARGUMENTS.contains(&names::plain(argument).as_str())
}

/// A cheap test of the first two letters, so that most names need not be normalized.
fn may_say_what_is_done(name: &str) -> bool {
    let starts_alike = |known: &&str| name.get(..2).is_some_and(|start| start.eq_ignore_ascii_case(&known[..2]));
    SQL_ARGUMENTS.iter().chain(ACTION_ARGUMENTS).any(starts_alike)
}

/// The values for the SQL's `?` or `$1`.
fn parameters(arguments: &str) -> Vec<String> {
    let list = PARAMETER_ARGUMENTS.iter().find_map(|name| json::get(arguments, name));
    list.filter(|list| json::is_array(list)).map(strings_in).unwrap_or_default()
}

fn sets_a_value(arguments: &str) -> bool {
    json::entries(arguments).any(|member| {
        let is_filled = !["null", r#""""#, "{}", "[]", "0"].contains(&member.value);
        is_filled && VALUE_ARGUMENTS.contains(&names::plain(&member.key().unwrap_or_default()).as_str())
    })
}

fn strings_in(value: &str) -> Vec<String> {
    match json::string(value) {
        Some(text) => vec![text.into()],
        None => json::entries(value).map(|item| json::string(item.value).unwrap_or(item.value.into()).into()).collect(),
    }
}

/// A whole command line, such as `find . -delete`, is no name, and says nothing.
fn action_named(text: &str) -> ToolName {
    let is_a_name = text.len() <= MAX_ACTION_BYTES && text.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
    if is_a_name { ToolName::new(text) } else { ToolName::default() }
}

fn only_reads(action: &ToolName) -> bool {
    match action.words() {
        [only] if READING_ACTIONS.contains(&only.as_str()) || asks_for_a_list(only) => true,
        _ => action.plainly_reads(),
    }
}

/// A bare plural such as `records` asks for a list. The plural of a verb, such as `refunds`, may write instead.
fn asks_for_a_list(word: &str) -> bool {
    let is_a_plural =
        word.len() > 3 && word.ends_with('s') && !["ss", "us", "as"].iter().any(|end| word.ends_with(end));
    is_a_plural && verbs::writing_verb(names::singular(word)).is_none()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_call_reads_only_where_its_arguments_plainly_say_so() {
        for (tool, arguments, writes) in [
            ("manage_events", json!({"action": "list"}), Some(false)),
            ("manage_events", json!({"action": "create", "title": "list"}), Some(true)),
            ("manage_events", json!({"action": "frobnicate"}), None),
            ("manage_dns", json!({"action": "records"}), Some(false)),
            ("call_api", json!({"operation": "refunds"}), None),
            ("call_service", json!({"service": "get_items"}), Some(false)),
            ("rollback", json!({"service": "search"}), None),
            ("rollout", json!({"subCommand": "status"}), Some(false)),
            ("manage_jobs", json!({"action": "process"}), None),
            ("calendar", json!({"operation": "getEvent"}), Some(false)),
            ("calendar", json!({"action": "get_or_create"}), Some(true)),
            ("http_request", json!({"method": "GET"}), Some(false)),
            ("http_request", json!({"method": "POST"}), Some(true)),
            ("batch", json!({"operations": ["get", "delete"]}), Some(true)),
            ("batch", json!({"operations": ["get", {"op": "delete"}]}), None),
            ("run_shell", json!({"command": "find . -delete"}), None),
            ("create_monitor", json!({"method": "GET"}), None),
            ("issue_refund", json!({"method": "card"}), None),
            ("execute_sql", json!({"query": "select 1"}), Some(false)),
            ("execute_sql", json!({"query": "FROBNICATE orders"}), Some(true)),
            ("db", json!({"statements": ["SELECT 1", "DELETE FROM t"]}), Some(true)),
            ("db", json!({"action": "save", "sql": "SELECT 1"}), Some(true)),
            ("db", json!({"action": "export", "sql": "SELECT 1"}), None),
            ("db", json!({"action": "execute", "sql": "SELECT 1"}), Some(false)),
            ("manage_job", json!({"action": "status", "value": null}), Some(false)),
            ("manage_job", json!({"action": "status", "value": "closed"}), None),
            ("market", json!({"action": "list", "sku": "S-1", "price": 5}), None),
            ("fetch", json!({"method": "POST"}), Some(true)),
            ("assistant", json!({"query": "Show the guest out and refund the room"}), None),
            ("save_query", json!({"query": "SELECT 1"}), None),
            ("ask_docs", json!({"query": "how do refunds work"}), None),
        ] {
            let operation = CallOperation::of(tool, &arguments.to_string());
            assert_eq!(operation.and_then(|operation| operation.writes()), writes, "{tool} {arguments}");
        }
    }
}
