//! The formats on the wire: JSON, JSON-RPC, server-sent events and content encodings. Nothing here does I/O.

pub mod buffer;
pub mod client;
pub mod encoding;
pub mod envelope;
pub mod framing;
pub mod headers;
pub mod json;
pub mod reader;
pub mod request;
pub mod sse;
