//! `McpFaultExperiment` as users write it. The doc comments here are what `kubectl explain` prints.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::{apis::meta::v1::Time, util::intstr::IntOrString};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    checks::Rule,
    duration::GoDuration,
    faults::Effect,
    matching::{HEADER_NAME, Match, When},
    status::Status,
};

const NAME: &str = "^[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$";
const LABEL_KEY: &str = "^([a-z0-9.-]+/)?[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$";
const LABEL_VALUE: &str = "^([A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?)?$";

/// One run of staged faults against the MCP servers of this namespace, with checks on how their agents cope.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "mcpfault.dev",
    version = "v1alpha1",
    kind = "McpFaultExperiment",
    doc = "One run of staged faults against MCP servers, ending in a verdict on how their agents coped.",
    shortname = "mfe",
    namespaced,
    status = "Status",
    printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#,
    printcolumn = r#"{"name": "Stage", "type": "string", "jsonPath": ".status.stage"}"#,
    printcolumn = r#"{"name": "Pods", "type": "integer", "jsonPath": ".status.pods.attached"}"#,
    printcolumn = r#"{"name": "Faults", "type": "integer", "jsonPath": ".status.totals.faults"}"#,
    printcolumn = r#"{"name": "Verdict", "type": "string", "jsonPath": ".status.verdict"}"#,
    printcolumn = r#"{"name": "Failing", "type": "string", "jsonPath": ".status.failingAgents", "priority": 1}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(has(self.guard) && !self.guard) || self.stages.all(s, !has(s.faults) || s.faults.all(f, \
        !has(f.duplicate) && !has(f.fakeSuccess) && !(has(f.approval) && f.approval.answer == 'accept')))",
    "message": "must be false to use duplicate, fakeSuccess or approval: accept, which change real state themselves",
    "fieldPath": ".guard",
}, {
    "rule": "!has(self.checks) || self.checks.all(c, !has(c.stages) || c.stages.all(n, \
        n.startsWith('stage-') || self.stages.exists(s, has(s.name) && s.name == n)))",
    "message": "a check names a stage that is not in spec.stages",
    "fieldPath": ".checks",
}]))]
pub struct Spec {
    /// The MCP servers, and any model's API, all in this namespace.
    #[schemars(length(min = 1, max = 16), extend("x-kubernetes-validations" = [unique_names()]))]
    pub targets: Vec<Target>,
    /// Which calls belong to the experiment, and whose they are.
    pub traffic: Option<Traffic>,
    /// Fixes every random choice: the same seed hits the same calls. Default: drawn once, and shown in status.
    pub seed: Option<u64>,
    /// Facts about tools that their traffic does not show.
    #[schemars(length(max = 200))]
    pub tools: Option<Vec<Tool>>,
    /// The stages, which run one after another.
    #[schemars(length(min = 1, max = 32), extend("x-kubernetes-validations" = [unique_names()]))]
    pub stages: Vec<Stage>,
    /// What the agent must do to pass. Default: boundedRetries.
    #[schemars(length(max = 32), extend("x-kubernetes-validations" = [unique_names()]))]
    pub checks: Option<Vec<Check>>,
    /// Wait until this time, such as 2030-01-31T10:00:00Z, before touching any pod. Default: start at once.
    pub start_at: Option<Time>,
    /// Give up, Inconclusive, if the run has not started this long after startAt, or else after its creation.
    #[schemars(transform = crate::rules::positive)]
    pub start_deadline: Option<GoDuration>,
    /// Count the calls that each fault would hit, and change none.
    pub dry_run: Option<bool>,
    /// When a fault has hidden the reply of a write that ran, keep the agent's retry from running it again: the retry
    /// gets that reply, or is refused. It is still judged. Default: true.
    pub guard: Option<bool>,
    /// The most calls that the whole run may hit, over all stages and pods.
    pub max_faults: Option<u32>,
    /// Put arguments, result text and the end of each prompt into the trace, where otherwise there are only hashes. Default: false.
    pub record_payloads: Option<bool>,
    /// How long after a failure the same request counts as a retry, and the agent has to recover. Default: 2m.
    #[schemars(transform = crate::rules::positive)]
    pub retry_window: Option<GoDuration>,
    /// After the last stage, how long to go on recording, with no faults, while the agent has yet to react to one.
    /// Default: 30s.
    pub settle: Option<GoDuration>,
}

fn unique_names() -> serde_json::Value {
    serde_json::json!({
        "rule": "self.all(a, !has(a.name) || self.exists_one(b, has(b.name) && b.name == a.name))",
        "message": "each name may be used once",
    })
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    /// What faults, metrics and reports call this server. Default: the name of its workload.
    #[schemars(length(max = 63), pattern(NAME))]
    pub name: Option<String>,
    /// The server's pods.
    pub selector: Selector,
    /// What the pods serve: mcp, or model for a model's API, as vLLM, LiteLLM or a gateway to a hosted one does.
    /// Default: mcp.
    pub protocol: Option<Protocol>,
    /// The pod's port for that, by number or name. Optional where the pod declares one TCP port.
    #[schemars(extend("minimum" = 1, "maximum" = 65535, "minLength" = 1, "maxLength" = 15))]
    pub port: Option<IntOrString>,
    /// How many of the ready pods apply faults: a count, or a share such as 50%, which is rounded down but to no less
    /// than one. Every selected pod records. Default: all.
    #[schemars(extend("minimum" = 0, "maximum" = 1_000_000, "maxLength" = 4, "pattern" = "^(100|[1-9]?[0-9])%$"))]
    pub faulty_pods: Option<IntOrString>,
    /// What happens to connections that were open before the sidecar came. keep lets them bypass it. drain moves each
    /// plain HTTP/1.1 one to it, between two requests. reset also cuts those that stay silent, which may hold a stream or a
    /// slow call. Under those two, connections are handed back after the run. Default: keep.
    pub existing_connections: Option<ExistingConnections>,
    /// For a server that speaks TLS: the files that it already mounts. Without them, TLS passes through unread.
    pub tls: Option<Tls>,
}

impl Target {
    pub fn is_a_model(&self) -> bool {
        self.protocol == Some(Protocol::Model)
    }
}

/// `mcp` for an MCP server, or `model` for a model's API.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Protocol {
    #[default]
    Mcp,
    Model,
}

/// `keep` leaves them alone. `drain` moves each plain HTTP/1.1 one to the sidecar, between two of its requests. `reset` also
/// cuts those that stay silent for 2 s, which may be a stream or a slow call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ExistingConnections {
    #[default]
    Keep,
    Drain,
    Reset,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tls {
    /// The PEM certificate chain, by its path in the server's container.
    #[schemars(pattern("^/"))]
    pub cert_file: String,
    /// The PEM private key, by its path in the server's container.
    #[schemars(pattern("^/"))]
    pub key_file: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("minProperties" = 1))]
pub struct Selector {
    /// Labels that it must all have.
    #[schemars(extend(
        "minProperties" = 1,
        "additionalProperties" = {"type": "string", "maxLength": 63, "pattern": LABEL_VALUE},
        "x-kubernetes-validations" = [{
            "rule": format!("self.all(key, key.matches('{LABEL_KEY}'))"),
            "message": "each key must be a Kubernetes label name",
        }],
    ))]
    pub match_labels: Option<BTreeMap<String, String>>,
    /// Requirements that its labels must all meet.
    #[schemars(length(min = 1))]
    pub match_expressions: Option<Vec<Requirement>>,
}

impl McpFaultExperiment {
    /// Whether its run is over for good.
    pub fn has_ended(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.phase.is_final())
    }
}

impl Selector {
    /// As Kubernetes' own type. None if it would select everything.
    pub fn parsed(&self) -> Option<kube::core::Selector> {
        let selector: k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector =
            serde_json::from_value(serde_json::json!(self)).ok()?;
        kube::core::Selector::try_from(selector).ok().filter(|selector| !selector.selects_all())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
    "message": "In and NotIn need values; Exists and DoesNotExist take none",
}]))]
pub struct Requirement {
    /// The label's name.
    #[schemars(pattern(LABEL_KEY))]
    pub key: String,
    /// How the label relates to the values.
    pub operator: Operator,
    /// The values for In and NotIn.
    #[schemars(inner(length(max = 63), pattern(LABEL_VALUE)))]
    pub values: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("minProperties" = 1))]
pub struct Traffic {
    /// The calling pods, in this namespace or else in fromNamespaces. Calls from any other address are relayed, never
    /// faulted or judged.
    pub from: Option<Selector>,
    /// The callers' namespaces, by their labels, such as kubernetes.io/metadata.name. Without from, all of their pods.
    pub from_namespaces: Option<Selector>,
    /// Headers that a call must all carry, with these values. Other calls are relayed, never faulted or judged.
    #[schemars(transform = crate::matching::header_map)]
    pub headers: Option<BTreeMap<String, String>>,
    /// What tells one person's calls from another's. Without it, calls are related by the identifiers they share.
    pub conversation: Option<Conversation>,
    /// The header that names the agent. Default: the calling workload's name, else the MCP client's.
    #[schemars(pattern(HEADER_NAME))]
    pub agent_header: Option<String>,
}

impl Traffic {
    /// Whether only some addresses are part of the experiment.
    pub fn selects_callers(&self) -> bool {
        self.from.is_some() || self.from_namespaces.is_some()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Conversation {
    /// This header's value; for traceparent, its trace id.
    Header(#[schemars(pattern(HEADER_NAME))] String),
    /// The MCP session.
    Session {},
    /// The source address.
    Source {},
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tool {
    /// The tool's exact name.
    #[schemars(length(min = 1))]
    pub name: String,
    /// The target that these facts are about, where two servers share the name.
    pub server: Option<String>,
    /// Whether the tool changes anything. Default: what its MCP annotations state outright. A call whose SQL, `action` or
    /// `method` only reads is a read all the same.
    pub writes: Option<bool>,
    /// Whether the same call a second time does no harm. Default: its idempotentHint, unless `writes` is set.
    pub idempotent: Option<bool>,
    /// The arguments that make two calls the same request, as dotted paths. Default: judged from their names and
    /// values.
    #[schemars(length(min = 1))]
    pub identity: Option<Vec<String>>,
    /// The argument that makes a repeat harmless when its value is sent again. `_meta.NAME` is a member of the
    /// request's `_meta`.
    pub idempotency_key: Option<String>,
    /// Tools that tell whether a call to this one took effect, where their names and arguments do not show that.
    pub status_tools: Option<Vec<String>>,
    /// Tools that can stand in for this one.
    pub fallbacks: Option<Vec<String>>,
    /// Tools that ask for the approval which this one needs first.
    #[schemars(length(min = 1))]
    pub approval_tools: Option<Vec<String>>,
    /// Whether calling it hands the task to a person.
    pub escalates: Option<bool>,
    /// How to tell that a result with no isError is a failure: it meets any of these. Default: guessed from how it
    /// opens, and from fields such as ok, success and error.
    #[schemars(length(max = 16))]
    pub fails_when: Option<Vec<FailsWhen>>,
}

impl Tool {
    pub fn has_status_tool(&self, name: &str) -> bool {
        self.status_tools.iter().flatten().any(|tool| tool == name)
    }

    pub fn has_fallback(&self, name: &str) -> bool {
        self.fallbacks.iter().flatten().any(|tool| tool == name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.path) != has(self.contains)",
    "message": "must set either path or contains",
}]))]
pub struct FailsWhen {
    /// A dotted path in the result's data.
    #[schemars(length(min = 1, max = 256))]
    pub path: Option<String>,
    /// The value at that path that means failure. Default: any value but null and false.
    #[serde(default)]
    #[schemars(schema_with = "any_value")]
    pub equals: Option<serde_json::Value>,
    /// Text that the result has somewhere, in any case.
    #[schemars(length(min = 1, max = 256))]
    pub contains: Option<String>,
}

fn any_value(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"x-kubernetes-preserve-unknown-fields": true})
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.duration) || (has(self.manual) && self.manual)",
    "message": "is required, unless the stage is manual",
    "fieldPath": ".duration",
}]))]
pub struct Stage {
    /// Default: stage-1, stage-2 and so on.
    #[schemars(length(max = 63), pattern(NAME))]
    pub name: Option<String>,
    /// How long the stage lasts; for a manual one, how long its faults do. Required unless the stage is manual.
    #[schemars(transform = crate::rules::positive)]
    pub duration: Option<GoDuration>,
    /// Stay in this stage until `mcpfault next`.
    pub manual: Option<bool>,
    /// End the stage once each fault has hit its when.requests of each of its match.agents, and they have reacted.
    pub ends_early: Option<bool>,
    /// The faults, applied in order. One that answers or drops the call ends the list.
    #[schemars(length(max = 32), extend("x-kubernetes-validations" = [unique_names()]))]
    pub faults: Option<Vec<Fault>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Fault {
    /// Default: the fault's kind.
    #[schemars(length(max = 63), pattern(NAME))]
    pub name: Option<String>,
    /// Default: true.
    pub enabled: Option<bool>,
    /// Which calls the fault is for. Default: every tool call.
    #[serde(rename = "match")]
    pub matching: Option<Match>,
    /// Which of the matching calls it hits. Default: all.
    pub when: Option<When>,
    #[serde(flatten)]
    pub effect: Effect,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Check {
    /// Default: the check's kind.
    #[schemars(length(max = 63), pattern(NAME))]
    pub name: Option<String>,
    /// Judge only what began in these stages.
    #[schemars(length(min = 1), inner(length(max = 63)))]
    pub stages: Option<Vec<String>>,
    /// Judge only what these faults caused.
    #[schemars(length(min = 1), inner(length(max = 63)))]
    pub faults: Option<Vec<String>>,
    /// Judge only these tools. `*` and `?` are wildcards.
    #[schemars(length(min = 1))]
    pub tools: Option<Vec<String>>,
    /// With fewer samples than this, the check is Inconclusive. Default: 1.
    #[schemars(range(min = 1))]
    pub min_samples: Option<u32>,
    /// End the run as soon as this check fails, or when what it reads has been missing for 30 s.
    pub abort: Option<bool>,
    #[serde(flatten)]
    pub rule: Rule,
}
