//! A request's exact content. It seeds a fault's draws, so that a seed hits the same calls in every release, and finds
//! an earlier result to serve again. Whether a call is a retry is for its fingerprint to say.

use std::fmt::Write;

use mcpfault_crds::matching::Method;
use mcpfault_protocol::{
    credentials,
    digest::{Digest, HashKey},
    link::Plan,
};
use mcpfault_wire::{client::Client, json, request::Request};

use crate::fingerprint;

pub struct RequestContent {
    caller: String,
    /// The server, the method, the name and the arguments that count, in one spelling.
    content: String,
}

impl RequestContent {
    pub fn of(request: &Request, plan: &Plan) -> RequestContent {
        let tool = plan.experiment.tool(&plan.server, &request.name);
        let all = match request.arguments.as_str() {
            "" => "{}",
            arguments => arguments,
        };
        let key = tool.and_then(|tool| tool.idempotency_key.as_deref());
        let identity_paths = tool.and_then(|tool| tool.identity.as_deref()).unwrap_or_default();
        let mut content = String::with_capacity(plan.server.len() + request.name.len() + all.len() + 24);
        _ = write!(content, "{}\0{}\0{}\0", plan.server, hashed_name(request.method), request.name);
        if let Some(values) = identity_values(all, identity_paths, key) {
            content.push_str(&values.join(","));
        } else if let Some(key) = key {
            json::write_canonical(&without(all, key), &mut content);
        } else {
            json::write_canonical(all, &mut content);
        }
        let conversation = request.conversation(&plan.experiment.traffic);
        RequestContent { caller: conversation.unwrap_or_else(|| request.client.address.to_string()), content }
    }

    /// Without the server, whose name differs between a local run and a cluster.
    pub fn content(&self, key: HashKey) -> Digest {
        key.digest(&[self.content.split_once('\0').map_or("", |(_, rest)| rest).as_bytes()])
    }

    /// The request together with any header that may be a credential, and the URL unless that names a session.
    pub fn with_credentials(&self, key: HashKey, client: &Client) -> Digest {
        let mut headers: Vec<_> = client.headers.iter().filter(|(name, _)| may_be_a_credential(name)).collect();
        headers.sort_by_key(|(name, _)| *name);
        let url = if client.is_legacy { "" } else { &client.url };
        let headers = headers.iter().flat_map(|(name, value)| [name.as_bytes(), value]);
        let all: Vec<&[u8]> =
            [self.caller.as_str(), &self.content, url].map(str::as_bytes).into_iter().chain(headers).collect();
        key.digest(&all)
    }
}

/// These spellings are part of what a seed means, so they stay as they are whatever the variants are called.
fn hashed_name(method: Method) -> &'static str {
    match method {
        Method::CallTool => "CallTool",
        Method::ListTools => "ListTools",
        Method::ReadResource => "ReadResource",
        Method::ListResources => "ListResources",
        Method::ListResourceTemplates => "ListResourceTemplates",
        Method::GetPrompt => "GetPrompt",
        Method::ListPrompts => "ListPrompts",
        Method::Initialize => "Initialize",
        Method::Model => "Model",
    }
}

/// The values of a tool's `identity` arguments, but for its idempotency key. None if any is missing, since the rest would
/// make different requests look alike.
fn identity_values(arguments: &str, paths: &[String], idempotency_key: Option<&str>) -> Option<Vec<String>> {
    let mut values = Vec::new();
    for path in paths {
        if Some(path.as_str()) != idempotency_key {
            values.push(json::canonical(json::at_path(arguments, path)?));
        }
    }
    if values.is_empty() { None } else { Some(values) }
}

/// Removes the member at a dotted path. A member whose own name has the dots comes first.
fn without(json: &str, path: &str) -> String {
    if let Some((outer, rest)) = path.split_once('.')
        && json::get(json, path).is_none()
    {
        return json::update(json, outer, |inner| Some(without(inner, rest))).unwrap_or_else(|| json.into());
    }
    json::remove(json, path)
}

/// A header that is left out by mistake would show one person another's data.
fn may_be_a_credential(header: &str) -> bool {
    const HARMLESS: [&str; 19] = [
        "accept",
        "content-",
        "connection",
        "keep-alive",
        "transfer-encoding",
        "date",
        "mcp-",
        "trace",
        "baggage",
        "b3",
        "x-b3-",
        "x-request-id",
        "x-correlation-id",
        "x-amzn-trace-id",
        "x-cloud-trace-context",
        "x-datadog-",
        "sentry-trace",
        "x-envoy-attempt-count",
        "idempotency-key",
    ];
    let has_a_credential = credentials::may_be_in_header(header) && !header.contains("idempotency");
    has_a_credential || fingerprint::names_a_person(header) || !HARMLESS.iter().any(|prefix| header.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use mcpfault_crds::experiment::Experiment;
    use serde_json::{Value, json};

    use super::*;

    fn plan() -> Plan {
        let spec = json!({
            "targets": [{"selector": {"matchLabels": {"a": "b"}}}],
            "stages": [{"duration": "1m"}],
            "tools": [{"name": "renew", "identity": ["loan.id"]}, {"name": "pay", "idempotencyKey": "once"}],
        });
        let experiment = Experiment::new("test", "default", &serde_json::from_value(spec).unwrap(), 7).unwrap();
        Plan {
            protocol: Default::default(),
            run: "run".into(),
            experiment,
            key: HashKey::from_seed(7),
            server: "shop".into(),
            pod: None,
            callers: Vec::new(),
        }
    }

    fn digest_of(method: &str, params: &Value) -> String {
        let message = json!({"id": 1, "method": method, "params": params});
        let request = Request::example(&message, Default::default()).unwrap();
        format!("{:?}", RequestContent::of(&request, &plan()).content(HashKey::from_seed(7)))
    }

    /// These are what release 0.1.0 gives. If one changes, a stored seed hits other calls.
    #[test]
    fn a_seed_draws_from_the_same_digests_in_every_release() {
        for (method, params, wanted) in [
            ("tools/call", json!({"name": "get", "arguments": {"b": 2, "a": "x"}}), "ed716a322f508a10"),
            ("tools/call", json!({"name": "renew", "arguments": {"loan": {"id": 4}, "note": "x"}}), "aa986ba2e0716a05"),
            ("tools/call", json!({"name": "pay", "arguments": {"amount": 5, "once": "k"}}), "771c215899b46975"),
            ("tools/list", json!({}), "556702c869e072d5"),
            ("resources/read", json!({"uri": "file:///a"}), "68240820e7521fd3"),
            ("resources/list", json!({}), "3b155797e4baac57"),
            ("resources/templates/list", json!({}), "e365a55e9d4842c2"),
            ("prompts/get", json!({"name": "greet"}), "7f2feca44fc74e86"),
            ("prompts/list", json!({}), "c94e884c006f0dec"),
            ("initialize", json!({}), "01b1672ac0e68c13"),
        ] {
            assert_eq!(digest_of(method, &params), wanted, "{method} {params}");
        }
    }
}
