//! The true list, in pages.

use mcpfault_crds::{faults::Paginate, matching::Method};
use mcpfault_protocol::record::Remark;
use mcpfault_wire::json;

use crate::{ApplyResult, CallContext, Fault, FaultProperties, FaultRole, Reply, cursor};

impl Fault for Paginate {
    fn role(&self, call: &CallContext) -> Result<FaultRole, Remark> {
        if call.request.is_list() { Ok(FaultRole::Adds) } else { Err(Remark::WrongMethod) }
    }

    fn apply(&self, call: &CallContext, reply: &mut Reply) -> ApplyResult {
        let key = call.request.method.list_key().ok_or(Remark::WrongMethod)?;
        // Another fault has made this a page already.
        if reply.has_followed_cursor {
            return Err(Remark::NothingToChange);
        }
        reply.edit(|result| cut_page(call, result, key, self.page_size as usize))?;
        reply.has_followed_cursor = true;
        Ok(())
    }

    fn default_methods(&self) -> &'static [Method] {
        &[Method::ListTools]
    }

    fn properties(&self) -> FaultProperties {
        FaultProperties {
            stops_the_tool: true,
            edits_lists: true,
            gives_cursors: true,
            lets_calls_succeed: true,
            ..FaultProperties::default()
        }
    }
}

/// The result with only the page that the call's cursor leads to. None if that page is the whole list under `key`.
fn cut_page(call: &CallContext, result: &str, key: &str, page_size: usize) -> Option<String> {
    let items: Vec<&str> = json::entries(json::get(result, key)?).map(|item| item.value).collect();
    let start = cursor::start(call.request, &items);
    let end = items.len().min(start + page_size);
    let is_last_page = end == items.len();
    if start == 0 && is_last_page {
        return None;
    }
    let page = json::set(result, key, &format!("[{}]", items[start..end].join(",")));
    // Our last page keeps the server's own cursor, if it has one.
    if is_last_page {
        return Some(page);
    }
    let next_cursor = cursor::after(call, &items[..end])?;
    Some(json::set(&page, "nextCursor", &json::quote(&next_cursor)))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::*;

    /// What the server is asked for this cursor, and what the client gets.
    fn page(cursor: &Value, server: &Value) -> (Value, Result<Value, Remark>) {
        let test_call = request("tools/list", json!({"cursor": cursor}));
        let asked =
            cursor::restore(test_call.request.message.as_str()).unwrap_or(test_call.request.message.as_str().into());
        let shown = test_call.result(json!({"paginate": {"pageSize": 2}}), server.clone());
        (serde_json::from_str::<Value>(&asked).unwrap()["params"]["cursor"].take(), shown)
    }

    fn tools(names: &str) -> Value {
        names.chars().map(|name| json!({"name": name})).collect()
    }

    #[test]
    fn every_item_comes_once_and_then_the_servers_own_cursor() {
        let server = json!({"tools": tools("abcbe"), "nextCursor": "theirs-2"});
        let mut cursor = json!("theirs-1");
        for wanted in ["ab", "cb", "e"] {
            let (asked, shown) = page(&cursor, &server);
            let mut shown = shown.unwrap();
            assert_eq!((asked, &shown["tools"]), (json!("theirs-1"), &tools(wanted)));
            cursor = shown["nextCursor"].take();
        }
        assert_eq!(cursor, "theirs-2");
    }

    #[test]
    fn a_cursor_is_followed_with_no_fault_though_the_list_has_changed() {
        let cursor = page(&Value::Null, &json!({"tools": tools("abcd")})).1.unwrap()["nextCursor"].take();
        let test_call = request("tools/list", json!({"cursor": cursor}));
        for (listed, wanted) in [("abcd", "cd"), ("xabcd", "cd"), ("axcd", "cd"), ("a", "")] {
            let mut reply = Reply::new(json!({"id": 1, "result": {"tools": tools(listed)}}).to_string());
            cursor::follow(&test_call.request, &mut reply);
            assert_eq!(
                serde_json::from_str::<Value>(&reply.message).unwrap()["result"]["tools"],
                tools(wanted),
                "{listed}"
            );
        }
    }

    #[test]
    fn a_page_is_not_cut_a_second_time() {
        let test_call = request("tools/list", json!({}));
        let mut reply = test_call.reply(json!({"paginate": {"pageSize": 3}}), json!({"tools": tools("abcd")})).unwrap();
        assert_eq!(Paginate { page_size: 2 }.apply(&test_call.context(), &mut reply), Err(Remark::NothingToChange));
    }

    #[test]
    fn a_loop_on_a_later_page_leads_back_to_that_page() {
        let server = json!({"tools": tools("abcd")});
        let second = page(&Value::Null, &server).1.unwrap()["nextCursor"].take();
        let looped = request("tools/list", json!({"cursor": second})).result(json!({"loop": {}}), json!({})).unwrap();
        assert_eq!(page(&looped["nextCursor"], &server).1.unwrap()["tools"], tools("cd"));
    }

    #[test]
    fn a_list_that_fits_one_page_is_left_alone() {
        assert_eq!(page(&Value::Null, &json!({"tools": tools("ab")})).1, Err(Remark::NothingToChange));
    }
}
