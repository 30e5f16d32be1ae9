//! Reads a label selector, as `kubectl -l` takes it, into the form that a resource has.

use std::{collections::BTreeMap, sync::LazyLock};

use anyhow::Context;
use mcpfault_crds::spec::{Operator, Requirement, Selector};
use regex::Regex;

/// One requirement, and the comma after it.
const PATTERN: &str = r"(?x) ^\s*
    (?: !\s*(?<absent>[\w./-]+)
      | (?<key>[\w./-]+) (?: \s*(?<sign>==?|!=)\s*(?<value>[\w.-]*) | \s+(?<set>in|notin)\s*\((?<values>[^)]*)\) )?
    ) \s*(?:,|$)";
static REQUIREMENT: LazyLock<Regex> = LazyLock::new(|| Regex::new(PATTERN).expect("the pattern is fixed, and tested"));

pub fn parse(text: &str) -> anyhow::Result<Selector> {
    let mut labels = BTreeMap::new();
    let mut expressions = Vec::new();
    let mut rest = text;
    loop {
        let found = REQUIREMENT.captures(rest);
        let found = found.with_context(|| format!("{text:?} is not a selector such as app=tools or 'app in (a,b)'"))?;
        let part = |name| found.name(name).map(|part| part.as_str());
        let key = part("absent").or(part("key")).unwrap_or_default().to_owned();
        let listed = part("value").or(part("values"));
        let values = listed.map(|listed| Vec::from_iter(listed.split(',').map(|value| value.trim().to_owned())));
        let operator = match part("sign").or(part("set")) {
            Some("!=" | "notin") => Operator::NotIn,
            Some(_) => Operator::In,
            None if part("absent").is_some() => Operator::DoesNotExist,
            None => Operator::Exists,
        };
        match part("value") {
            Some(value) if operator == Operator::In && !labels.contains_key(&key) => {
                _ = labels.insert(key, value.into())
            }
            _ => expressions.push(Requirement { key, operator, values }),
        }
        rest = &rest[found[0].len()..];
        if rest.is_empty() {
            break;
        }
    }
    Ok(Selector {
        match_labels: (!labels.is_empty()).then_some(labels),
        match_expressions: (!expressions.is_empty()).then_some(expressions),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_that_kubectl_takes_is_read() {
        for (text, wanted) in [
            ("app=tools", "app=tools"),
            (" app.kubernetes.io/name == tools , tier=mcp", "app.kubernetes.io/name=tools,tier=mcp"),
            ("app in (a, b),track!=canary", "app in (a,b),track notin (canary)"),
            ("app notin(a),mcp,!old", "app notin (a),mcp,!old"),
            ("a=1,a=2", "a=1,a in (2)"),
        ] {
            assert_eq!(parse(text).unwrap().parsed().unwrap().to_string(), wanted);
        }
        for text in ["", "app in a", "app=tools tier=mcp", "=tools", "a=b,,c"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
