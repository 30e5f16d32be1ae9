//! A success that lacks fields or list items.

use mcpfault_crds::faults::Partial;
use mcpfault_protocol::record::Remark;
use mcpfault_wire::{
    envelope::Message,
    json::{self, JsonEdit},
};
use serde_json::Value;

use crate::{
    ApplyResult, CallContext, Fault, FaultProperties, FaultRole, Reply,
    framework::{
        content::{self, Data},
        fields, schema,
    },
};

impl Fault for Partial {
    fn role(&self, _: &CallContext) -> Result<FaultRole, Remark> {
        Ok(FaultRole::Edits)
    }

    fn apply(&self, call: &CallContext, reply: &mut Reply) -> ApplyResult {
        let keep = self.keep_items.map_or(usize::MAX, |keep| keep as usize);
        let has_a_block_per_item = Message::new(&reply.message).result.is_some_and(is_spread_list);
        reply.edit(|result| {
            let mut with_fewer_blocks = None;
            if has_a_block_per_item {
                with_fewer_blocks = json::update(result, "content", |blocks| keep_first(blocks, keep, &|_| None));
            }
            let result = with_fewer_blocks.as_deref().unwrap_or(result);
            let with_less_data = content::edit_data(call.request.method, self.only, result, |data| {
                let Data::Json(data) = data else { return None };
                let with_fewer_fields = drop_fields(self, data);
                shorten_arrays(with_fewer_fields.as_deref().unwrap_or(data), keep).or(with_fewer_fields)
            });
            with_less_data.or(with_fewer_blocks)
        })
    }

    fn widen_schema(&self, schema: &mut Value) {
        schema::widen(schema, &|schema| {
            for name in self.drop.iter().flatten() {
                schema::make_optional(schema, fields::leaf(name));
            }
            if self.keep_items.is_some() {
                schema.retain(|keyword, _| !["minItems", "contains", "minContains"].contains(&keyword.as_str()));
            }
        });
    }

    fn properties(&self) -> FaultProperties {
        let edits_structure = self.only.is_none();
        FaultProperties {
            widens_schemas: edits_structure,
            depends_on_listing: edits_structure,
            ..FaultProperties::default()
        }
    }

    fn withheld_fields(&self) -> Vec<&str> {
        self.drop.iter().flatten().map(|name| fields::leaf(name)).collect()
    }
}

/// Python servers give a list as one text block for each item.
fn is_spread_list(result: &str) -> bool {
    let [blocks, structured] = json::pick(result, ["content", "structuredContent"]);
    let list = structured.and_then(|data| json::get(data, "result"));
    let (Some(list), Some(blocks)) = (list, blocks) else { return false };
    json::is_array(list) && json::entries(list).count() == json::entries(blocks).count()
}

fn drop_fields(partial: &Partial, data: &str) -> Option<String> {
    fields::edit(data, &mut |path, _| {
        let is_named = partial.drop.iter().flatten().any(|name| fields::matches(name, path));
        if is_named { JsonEdit::Drop } else { JsonEdit::Keep }
    })
}

/// Cuts every array, at any depth, down to `keep` items.
fn shorten_arrays(data: &str, keep: usize) -> Option<String> {
    let limit = if json::is_array(data) { keep } else { usize::MAX };
    keep_first(data, limit, &|inner| shorten_arrays(inner, keep))
}

/// Keeps the first `keep` entries of an array or object, and offers each of them to `edit`.
fn keep_first(data: &str, keep: usize, edit: &dyn Fn(&str) -> Option<String>) -> Option<String> {
    let mut seen = 0;
    json::rebuild(data, |entry| {
        seen += 1;
        if seen > keep { JsonEdit::Drop } else { edit(entry.value).into() }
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
