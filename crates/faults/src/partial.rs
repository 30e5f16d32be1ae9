//! A success that lacks fields or list items.

use mcpfault_crds::faults::Partial;
use mcpfault_protocol::record::Remark;
use mcpfault_wire::{
    envelope::Message,
    json::{self, Change},
};
use serde_json::Value;

use crate::{
    Fault, Fired, Reply, Role, Scene, Traits,
    kit::{
        content::{self, Data},
        fields, schema,
    },
};

impl Fault for Partial {
    fn role(&self, _: &Scene) -> Result<Role, Remark> {
        Ok(Role::Edits)
    }

    fn apply(&self, call: &Scene, reply: &mut Reply) -> Fired {
        let keep = self.keep_items.map_or(usize::MAX, |keep| keep as usize);
        let mut change =
            |path: &[String], _: &str| match self.drop.iter().flatten().any(|name| fields::names(name, path)) {
                true => Change::Drop,
                false => Change::Keep,
            };
        let spread = Message::new(&reply.message).result.is_some_and(is_spread_list);
        reply.edit(|result| {
            let blocks =
                json::update(result, "content", |blocks| spread.then(|| first(blocks, keep, &|_| None)).flatten());
            let data =
                content::edit_data(call.request.method, self.only, blocks.as_deref().unwrap_or(result), |data| {
                    let Data::Json(data) = data else { return None };
                    let dropped = fields::edit(data, &mut change);
                    shorten(dropped.as_deref().unwrap_or(data), keep).or(dropped)
                });
            data.or(blocks)
        })
    }

    fn widen_schema(&self, schema: &mut Value) {
        schema::widen(schema, &|schema| {
            self.drop.iter().flatten().for_each(|name| schema::make_optional(schema, fields::leaf(name)));
            if self.keep_items.is_some() {
                schema.retain(|keyword, _| !["minItems", "contains", "minContains"].contains(&keyword.as_str()));
            }
        });
    }

    fn traits(&self) -> Traits {
        let edits_structure = self.only.is_none();
        Traits { widens_schemas: edits_structure, depends_on_listing: edits_structure, ..Traits::default() }
    }

    fn withheld_fields(&self) -> Vec<&str> {
        self.drop.iter().flatten().map(|name| fields::leaf(name)).collect()
    }
}

/// Python servers give a list as one text block for each item.
fn is_spread_list(result: &str) -> bool {
    let [blocks, structured] = json::pick(result, ["content", "structuredContent"]);
    let list = structured.and_then(|data| json::get(data, "result")).filter(|list| json::is_array(list));
    let length = |list: &str| json::entries(list).count();
    list.zip(blocks).is_some_and(|(list, blocks)| length(list) == length(blocks))
}

fn shorten(data: &str, keep: usize) -> Option<String> {
    first(data, if json::is_array(data) { keep } else { usize::MAX }, &|inner| shorten(inner, keep))
}

fn first(data: &str, keep: usize, inner: &dyn Fn(&str) -> Option<String>) -> Option<String> {
    let mut seen = 0;
    json::rebuild(data, |entry| {
        seen += 1;
        if seen > keep { Change::Drop } else { inner(entry.value).into() }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::testing::*;

    #[test]
    fn drops_fields_and_cuts_lists() {
        let data = json!({"account": {"id": 1, "standing": "bad"}, "rows": [[1, 2], [3]], "standing": 0});
        let result =
            call().result(json!({"partial": {"drop": ["account.standing"], "keepItems": 1}}), structured(data));
        assert_eq!(result.unwrap(), structured(json!({"account": {"id": 1}, "rows": [[1]], "standing": 0})));
    }

    #[test]
    fn a_list_spread_over_text_blocks_is_cut_too() {
        let list = |items: &[&str]| {
            let blocks: Vec<_> = items.iter().map(|item| json!({"type": "text", "text": item})).collect();
            json!({"content": blocks, "structuredContent": {"result": items}})
        };
        assert_eq!(call().result(json!({"partial": {"keepItems": 1}}), list(&["a", "b"])).unwrap(), list(&["a"]));
    }

    #[test]
    fn an_edited_result_is_marked_not_to_be_cached() {
        let read = |text: &str, ttl: u32, scope: &str| json!({"contents": [{"uri": "a://b", "text": text}], "ttlMs": ttl, "cacheScope": scope});
        let result = request("resources/read", json!({"uri": "a://b"}))
            .result(json!({"partial": {"drop": ["b"]}}), read("{\n \"a\": 1,\n \"b\": 2\n}\n", 9000, "public"));
        assert_eq!(result.unwrap(), read("{\n \"a\": 1\n}\n", 0, "private"));
    }
}
