//! Reads what other programs give us: an agent's spans and transcripts, and a server's list of tools.

mod api_message;
pub mod otlp;
pub mod redirects;
pub mod tools;
pub mod transcript;
