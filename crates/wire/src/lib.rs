//! The formats on the wire: HTTP/1.1, JSON, JSON-RPC, the models' APIs, server-sent events and encodings. Nothing here does I/O.

pub mod buffer;
pub mod client;
pub mod encoding;
pub mod envelope;
pub mod headers;
pub mod http1;
pub mod json;
pub mod model;
pub mod outline;
pub mod reader;
pub mod request;
pub mod sse;
