//! HTTP/1.1 as a relay needs it: where each message ends, and the few headers that bear on that. Bytes stay as they came.

mod body;
mod head;
mod request;
mod response;

pub use self::{
    body::{BodyParser, Framing, MalformedChunk, write_chunk_size, write_last_chunk},
    head::{MAX_HEAD_BYTES, MAX_HEADERS, Parsed, edit_head},
    request::{RequestHead, RequestHeadError, Verb, url_and_headers},
    response::{ResponseHead, response_header},
};
