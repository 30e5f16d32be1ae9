//! Why a request's spans are not taken.

use hyper::StatusCode;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Unreadable(String),
    #[error("{0}")]
    Unknown(&'static str),
    #[error("POST spans to /v1/traces")]
    NoSuchPath,
    #[error("the body is past the limit of {0}: send smaller batches")]
    TooLarge(&'static str),
    #[error("the body must be application/x-protobuf or application/json, plain or with gzip")]
    Unsupported,
    #[error("too many spans at once: send them again in a moment")]
    TooFast,
    #[error("{0}")]
    Unavailable(&'static str),
}

impl Refusal {
    pub fn status(&self) -> StatusCode {
        match self {
            Refusal::Unreadable(_) => StatusCode::BAD_REQUEST,
            Refusal::Unknown(_) => StatusCode::UNAUTHORIZED,
            Refusal::NoSuchPath => StatusCode::NOT_FOUND,
            Refusal::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Refusal::Unsupported => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            Refusal::TooFast => StatusCode::TOO_MANY_REQUESTS,
            Refusal::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}
