//! `McpFaultReport`: where a cluster run's report and trace are kept.

use std::io::Read;

use k8s_openapi::ByteString;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MAX_UNZIPPED_BYTES: u64 = 64 << 20;

/// The report and trace of the McpFaultExperiment of the same name. The operator writes it.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "mcpfault.dev",
    version = "v1alpha1",
    kind = "McpFaultReport",
    doc = "The report and trace of the McpFaultExperiment of the same name, with which it is deleted.",
    shortname = "mfr",
    namespaced,
    printcolumn = r#"{"name": "Final", "type": "boolean", "jsonPath": ".spec.final"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
pub struct Stored {
    /// Whether the run had ended when this was written.
    #[serde(rename = "final")]
    pub is_final: bool,
    /// report.json, gzipped.
    #[schemars(with = "String", extend("format" = "byte"))]
    pub report: ByteString,
    /// trace.jsonl, gzipped. The report's `traceLeftOut` says how many calls did not fit.
    #[schemars(with = "String", extend("format" = "byte"))]
    pub trace: ByteString,
    /// Until the run ends: what another operator needs to go on with it, gzipped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "byte"))]
    pub handover: Option<ByteString>,
}

/// The text of one of the gzipped fields.
pub fn unzip(ByteString(bytes): &ByteString) -> std::io::Result<String> {
    let mut text = String::new();
    flate2::read::GzDecoder::new(&bytes[..]).take(MAX_UNZIPPED_BYTES).read_to_string(&mut text)?;
    Ok(text)
}
