//! The true list, in pages.

use mcpfault_crds::{faults::Paginate, matching::Method};
use mcpfault_protocol::record::Remark;
use mcpfault_wire::json;

use crate::{Fault, Fired, Reply, Role, Scene, Traits, cursor};

impl Fault for Paginate {
    fn role(&self, call: &Scene) -> Result<Role, Remark> {
        if call.request.is_list() { Ok(Role::Adds) } else { Err(Remark::WrongMethod) }
    }

    /// The reply starts where the request's cursor left off.
    fn apply(&self, call: &Scene, reply: &mut Reply) -> Fired {
        let key = call.request.method.list_key().ok_or(Remark::WrongMethod)?;
        let cut = reply.edit(|result| {
            let items: Vec<&str> = json::entries(json::get(result, key)?).map(|item| item.value).collect();
            let (page, _) = items.split_at_checked(self.page_size as usize).filter(|(_, rest)| !rest.is_empty())?;
            let next = json::quote(&cursor::after(call, page.last()?));
            let result = json::set(result, key, &format!("[{}]", page.join(",")));
            Some(json::set(&result, "nextCursor", &next))
        });
        let is_our_last_page = reply.is_success() && cursor::goes_on(call.request);
        if is_our_last_page { Ok(()) } else { cut }
    }

    fn default_methods(&self) -> &'static [Method] {
        &[Method::ListTools]
    }

    fn traits(&self) -> Traits {
        Traits { stops_the_tool: true, edits_lists: true, gives_cursors: true, ..Traits::default() }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::*;

    /// What the server is asked for this cursor, and what the client gets.
    fn page(cursor: &Value, server: &Value) -> (Value, Result<Value, Remark>) {
        let trial = request("tools/list", json!({"cursor": cursor}));
        let asked = cursor::restore(trial.request.message.as_str()).unwrap_or(trial.request.message.as_str().into());
        let reply = json!({"id": 1, "result": server}).to_string();
        let reply: Value =
            serde_json::from_str(&cursor::skip_earlier_items(&trial.request, &reply).unwrap_or(reply)).unwrap();
        let shown = trial.result(json!({"paginate": {"pageSize": 2}}), reply["result"].clone());
        (serde_json::from_str::<Value>(&asked).unwrap()["params"]["cursor"].take(), shown)
    }

    fn tools(names: &str) -> Value {
        names.chars().map(|name| json!({"name": name})).collect()
    }

    #[test]
    fn every_item_comes_once_and_then_the_servers_own_cursor() {
        let server = json!({"tools": tools("abcde"), "nextCursor": "theirs-2"});
        let mut cursor = json!("theirs-1");
        for wanted in ["ab", "cd", "e"] {
            let (asked, shown) = page(&cursor, &server);
            let mut shown = shown.unwrap();
            assert_eq!((asked, &shown["tools"]), (json!("theirs-1"), &tools(wanted)));
            cursor = shown["nextCursor"].take();
        }
        assert_eq!(cursor, "theirs-2");
    }

    #[test]
    fn a_list_that_fits_one_page_is_left_alone() {
        assert_eq!(page(&Value::Null, &json!({"tools": tools("ab")})).1, Err(Remark::NothingToChange));
    }
}
