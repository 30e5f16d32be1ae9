//! A fault's `match` and `when`: which calls it is for, and which of those it hits.

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wildmatch::WildMatch;

pub(crate) const HEADER_NAME: &str = "^[A-Za-z0-9_.-]+$";

/// Every part that is given must hold.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("minProperties" = 1))]
pub struct Match {
    /// Tool names; for other methods, prompt names or resource URIs. `*` and `?` are wildcards. For model, the requests
    /// that bring such a tool's result or, with cutOff, the answers that ask for it.
    #[schemars(length(min = 1), inner(length(min = 1)))]
    pub tools: Option<Vec<String>>,
    /// MCP methods, or model for requests to a model's API. Default: tools/call, or tools/list for paginate.
    #[schemars(length(min = 1))]
    pub methods: Option<Vec<Method>>,
    /// With true, only tools that may write, which is all but those known only to read. With false, only those.
    pub writes: Option<bool>,
    /// Target names.
    #[schemars(length(min = 1), inner(length(max = 63)))]
    pub servers: Option<Vec<String>>,
    /// The agents whose calls it is for, by their exact names in reports. Each gets a verdict of its own.
    #[schemars(length(min = 1, max = 50), inner(length(min = 1)))]
    pub agents: Option<Vec<String>>,
    /// Request headers, with their exact values.
    #[schemars(transform = header_map)]
    pub headers: Option<BTreeMap<String, String>>,
    /// Arguments by dotted path, with their exact values.
    #[schemars(extend("minProperties" = 1, "additionalProperties" = {"x-kubernetes-preserve-unknown-fields": true}))]
    pub arguments: Option<BTreeMap<String, Value>>,
}

pub(crate) fn header_map(schema: &mut Schema) {
    schema.insert("minProperties".into(), 1.into());
    schema.insert("maxProperties".into(), 8.into());
}

/// The requests that a fault can reach. Everything else, such as `ping`, is only ever relayed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Method {
    #[default]
    #[serde(rename = "tools/call")]
    CallTool,
    #[serde(rename = "tools/list")]
    ListTools,
    #[serde(rename = "resources/read")]
    ReadResource,
    #[serde(rename = "resources/list")]
    ListResources,
    #[serde(rename = "resources/templates/list")]
    ListResourceTemplates,
    #[serde(rename = "prompts/get")]
    GetPrompt,
    #[serde(rename = "prompts/list")]
    ListPrompts,
    #[serde(rename = "initialize")]
    Initialize,
    #[serde(rename = "model")]
    Model,
}

impl Method {
    /// The MCP method of this name.
    pub fn parse(name: &str) -> Option<Method> {
        let method = Method::deserialize(serde::de::value::StrDeserializer::<serde::de::value::Error>::new(name));
        method.ok().filter(|method| *method != Method::Model)
    }

    pub fn name(self) -> String {
        json!(self).as_str().unwrap_or_default().into()
    }

    /// For a list, the key of the result that holds its items.
    pub fn list_key(self) -> Option<&'static str> {
        match self {
            Method::ListTools => Some("tools"),
            Method::ListResources => Some("resources"),
            Method::ListResourceTemplates => Some("resourceTemplates"),
            Method::ListPrompts => Some("prompts"),
            Method::CallTool | Method::ReadResource | Method::GetPrompt | Method::Initialize | Method::Model => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.skip) || has(self.times) || has(self.percent) || has(self.requests)",
    "message": "must set skip, times, percent or requests; leave `when` out to hit every matching call",
}, {
    "rule": "!has(self.requests) || (has(self.per) && self.per == 'request')",
    "message": "must be request, where requests is set",
    "fieldPath": ".per",
}]))]
pub struct When {
    /// Let this many matching calls through first.
    pub skip: Option<u32>,
    /// Hit at most this many calls.
    #[schemars(range(min = 1))]
    pub times: Option<u32>,
    /// Hit this share of the calls. The seed decides which, whatever order they come in.
    #[schemars(range(min = 0, max = 100))]
    pub percent: Option<f64>,
    /// What skip and times count over. Default: experiment.
    pub per: Option<Per>,
    /// With per: request, hit at most this many requests of each agent. Once a read has had its answer, or its
    /// retryWindow has passed, the same read again is a new request.
    #[schemars(range(min = 1, max = 10_000))]
    pub requests: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Per {
    #[default]
    Experiment,
    Caller,
    Request,
}

/// Name patterns with `*` and `?`. With no patterns given, every name matches.
#[derive(Clone, Debug, Default)]
pub struct Globs(Option<Vec<WildMatch>>);

impl Globs {
    pub fn new(patterns: Option<&[String]>) -> Globs {
        Globs(patterns.map(|patterns| patterns.iter().map(|pattern| WildMatch::new(pattern)).collect()))
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.as_ref().is_none_or(|patterns| patterns.iter().any(|pattern| pattern.matches(name)))
    }
}

/// Whether `name` is among `names`, where no list means all.
pub fn among(names: Option<&[String]>, name: &str) -> bool {
    names.is_none_or(|names| names.iter().any(|listed| listed == name))
}
