//! Reads one line from the operator as an order.

use mcpfault_protocol::link::Order;
use mcpfault_proxy::BoxError;
use serde_json::Value;

/// A field that we do not know may narrow a fault, so a plan that uses one is refused.
pub fn parse_order(line: &str) -> Result<Order, BoxError> {
    let order = serde_json::from_str(line)?;
    if let Order::Plan(_) = order {
        let sent = serde_json::from_str(line)?;
        let understood = serde_json::to_value(&order)?;
        if let Some(field) = first_unknown_field(&sent, &understood) {
            return Err(format!("unknown field {field}").into());
        }
    }
    Ok(order)
}

/// The name of a field that was sent with a value, and was lost in parsing.
fn first_unknown_field(sent: &Value, understood: &Value) -> Option<String> {
    match sent {
        Value::Array(items) => items.iter().enumerate().find_map(|(i, item)| first_unknown_field(item, &understood[i])),
        Value::Object(fields) => {
            let mut with_values = fields.iter().filter(|(_, value)| !value.is_null());
            with_values.find_map(|(name, value)| match understood.get(name) {
                Some(understood) => first_unknown_field(value, understood),
                None => Some(name.clone()),
            })
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The benchmark's, which it sends as an operator would.
    const PLAN: &str = include_str!("../../e2e/bench/plan.json");

    #[test]
    fn a_plan_is_followed_unless_it_uses_a_field_that_is_not_known() {
        let mut plan: Value = serde_json::from_str(PLAN).unwrap();
        let resent = serde_json::to_value(parse_order(PLAN).unwrap()).unwrap();
        assert_eq!(first_unknown_field(&resent, &plan), None);
        let matching = "/plan/experiment/stages/0/faults/0/matching";
        plan.pointer_mut(matching).unwrap()["regions"] = json!(null);
        assert!(parse_order(&plan.to_string()).is_ok());
        plan.pointer_mut(matching).unwrap()["regions"] = json!(["eu"]);
        assert_eq!(parse_order(&plan.to_string()).unwrap_err().to_string(), "unknown field regions");
    }
}
