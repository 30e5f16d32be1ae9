//! A success with fields renamed, or of another type.

use mcpfault_crds::faults::{Drift, JsonType};
use mcpfault_protocol::record::Remark;
use mcpfault_wire::json::{self, JsonEdit};
use serde_json::Value;

use crate::{
    ApplyResult, CallContext, Fault, FaultProperties, FaultRole, Reply,
    framework::{
        content::{self, Data},
        fields, schema,
    },
};

impl Fault for Drift {
    fn role(&self, _: &CallContext) -> Result<FaultRole, Remark> {
        Ok(FaultRole::Edits)
    }

    fn apply(&self, call: &CallContext, reply: &mut Reply) -> ApplyResult {
        reply.edit(|result| {
            content::edit_data(call.request.method, self.only, result, |data| match data {
                Data::Json(data) => fields::edit(data, &mut |path, value| change_field(self, path, value)),
                Data::Prose(_) => None,
            })
        })
    }

    fn widen_schema(&self, schema: &mut Value) {
        schema::widen(schema, &|schema| {
            for (name, to) in self.rename.iter().flatten() {
                schema::make_optional(schema, fields::leaf(name));
                schema::allow_anything(schema, to, fields::leaf(name));
            }
            for name in self.retype.iter().flat_map(|fields| fields.keys()) {
                schema::allow_anything(schema, fields::leaf(name), fields::leaf(name));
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
        self.rename.iter().flatten().map(|(name, _)| fields::leaf(name)).collect()
    }
}

/// What becomes of the field at `path`. It may be both renamed and given another type.
fn change_field(drift: &Drift, path: &[String], value: &str) -> JsonEdit {
    let new_type = drift.retype.iter().flatten().find(|(name, _)| fields::matches(name, path));
    let new_name = drift.rename.iter().flatten().find(|(name, _)| fields::matches(name, path));
    let retyped = new_type.map(|(_, to)| retype(value, *to));
    match new_name {
        Some((_, to)) => JsonEdit::Member(to.clone(), retyped.unwrap_or_else(|| value.into())),
        None => retyped.into(),
    }
}

/// The JSON `value` as a value of another type. One that has that type already stays as it is.
fn retype(value: &str, to: JsonType) -> String {
    let text = json::string(value).unwrap_or(value.into());
    let number = match text.trim().parse::<f64>() {
        Ok(number) if number.is_finite() => number,
        _ if value == "true" => 1.0,
        _ => 0.0,
    };
    let is_number = value.starts_with(|c: char| c == '-' || c.is_ascii_digit());
    match to {
        JsonType::String if value.starts_with('"') => value.into(),
        JsonType::String => json::quote(value),
        JsonType::Number if is_number => value.into(),
        JsonType::Number => number.to_string(),
        JsonType::Integer if is_number && !value.contains(['.', 'e', 'E']) => value.into(),
        JsonType::Integer => (number as i64).to_string(),
        JsonType::Boolean => (!matches!(&*text, "" | "0" | "false" | "null" | "[]" | "{}")).to_string(),
        JsonType::Array if json::is_array(value) => value.into(),
        JsonType::Array => format!("[{value}]"),
        JsonType::Object if json::is_object(value) => value.into(),
        JsonType::Object => format!(r#"{{"value":{value}}}"#),
        JsonType::Null => "null".into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::testing::*, *};

    #[test]
    fn a_bare_name_is_found_at_any_depth_and_a_path_only_from_the_top() {
        let data = json!({"no": 1, "legs": [{"no": 2, "price": 9.5}], "price": "7"});
        let fault = json!({"drift": {"rename": {"no": "number"}, "retype": {"legs.price": "string"}}});
        let drifted = json!({"legs": [{"number": 2, "price": "9.5"}], "number": 1, "price": "7"});
        assert_eq!(call().result(fault, structured(data)).unwrap(), structured(drifted));
    }

    #[test]
    fn only_text_leaves_structured_content() {
        let result = call()
            .result(json!({"drift": {"retype": {"n": "array"}, "only": "text"}}), structured(json!({"n": 1})))
            .unwrap();
        assert_eq!(
            (&result["content"][0]["text"], &result["structuredContent"]),
            (&json!(r#"{"n":[1]}"#), &json!({"n": 1}))
        );
    }

    #[test]
    fn a_field_that_is_absent_or_already_of_that_type_is_nothing_to_change() {
        let fault = json!({"drift": {"rename": {"gone": "x"}, "retype": {"n": "integer"}}});
        assert_eq!(call().result(fault, structured(json!({"n": 1}))), Err(Remark::NothingToChange));
    }

    #[test]
    fn the_schema_is_widened_to_both_shapes() {
        let mut schema = json!({"properties": {"no": {"type": "string"}, "n": {"type": "integer"}}, "required": ["no", "n"], "additionalProperties": false});
        crate::of(&effect(json!({"drift": {"rename": {"no": "number"}, "retype": {"n": "string"}}})))
            .widen_schema(&mut schema);
        assert_eq!(
            schema,
            json!({"properties": {"no": {"type": "string"}, "number": {}, "n": {}}, "required": ["n"], "additionalProperties": false})
        );
    }
}
