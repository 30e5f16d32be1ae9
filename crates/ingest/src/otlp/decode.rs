//! Turns the body of an export request into spans.

use std::io::Read;

use flate2::read::MultiGzDecoder;
use mcpfault_analysis::replies::Span;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost::Message;
use serde_json::Value;

use crate::otlp::{ExportRefusal, attributes::Attributes, conventions, part_count};

/// It holds both for a body as it is sent, and for what that unzips to.
pub const MAX_BODY_BYTES: usize = 16 << 20;
pub(crate) const TOO_MANY_BYTES: ExportRefusal = ExportRefusal::TooLarge("16 MiB");
const MAX_SPANS: usize = 20_000;
const MAX_PARTS: usize = 400_000;
const TOO_MANY_PARTS: ExportRefusal =
    ExportRefusal::TooLarge("20,000 spans, or 400,000 attributes, values and other parts");

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ExportFormat {
    Protobuf,
    Json,
}

pub(crate) fn unzip(body: &[u8]) -> Result<Vec<u8>, ExportRefusal> {
    let mut plain = Vec::new();
    let read = MultiGzDecoder::new(body).take(MAX_BODY_BYTES as u64 + 1).read_to_end(&mut plain);
    read.map_err(|error| ExportRefusal::Unreadable(format!("the body is not gzip: {error}")))?;
    if plain.len() > MAX_BODY_BYTES { Err(TOO_MANY_BYTES) } else { Ok(plain) }
}

pub(crate) fn body(body: &[u8], format: ExportFormat) -> Result<Vec<Span>, ExportRefusal> {
    let parts = match format {
        ExportFormat::Protobuf => part_count::messages_in(body),
        ExportFormat::Json => part_count::objects_and_lists_in(body),
    };
    if parts > MAX_PARTS {
        return Err(TOO_MANY_PARTS);
    }
    let request = match format {
        ExportFormat::Protobuf => ExportTraceServiceRequest::decode(body).map_err(|error| error.to_string()),
        ExportFormat::Json => serde_json::from_slice(body).map_err(|error| error.to_string()),
    };
    let request = request
        .map_err(|error| ExportRefusal::Unreadable(format!("the body is not an OTLP export of traces: {error}")))?;
    let scopes = request.resource_spans.iter().flat_map(|resource| &resource.scope_spans);
    if scopes.map(|scope| scope.spans.len()).sum::<usize>() > MAX_SPANS {
        return Err(TOO_MANY_PARTS);
    }
    Ok(spans_of(&request))
}

/// Reads one request from a file, to which the limits on a body do not apply.
pub fn json(request: Value) -> serde_json::Result<Vec<Span>> {
    Ok(spans_of(&serde_json::from_value(request)?))
}

fn spans_of(request: &ExportTraceServiceRequest) -> Vec<Span> {
    let mut spans = Vec::new();
    for of_resource in &request.resource_spans {
        let resource = Attributes::of(of_resource.resource.iter().flat_map(|resource| &resource.attributes));
        for of_scope in &of_resource.scope_spans {
            let scope = of_scope.scope.as_ref().map_or("", |scope| &scope.name);
            spans.extend(of_scope.spans.iter().filter_map(|span| conventions::read(span, scope, &resource)));
        }
    }
    spans
}
