//! Why a request's spans are not taken.

use hyper::StatusCode;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ExportRefusal {
    #[error("{0}")]
    Unreadable(String),
    #[error("{0}")]
    UnknownSender(&'static str),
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

impl ExportRefusal {
    pub fn status(&self) -> StatusCode {
        match self {
            ExportRefusal::Unreadable(_) => StatusCode::BAD_REQUEST,
            ExportRefusal::UnknownSender(_) => StatusCode::UNAUTHORIZED,
            ExportRefusal::NoSuchPath => StatusCode::NOT_FOUND,
            ExportRefusal::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            ExportRefusal::Unsupported => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            ExportRefusal::TooFast => StatusCode::TOO_MANY_REQUESTS,
            ExportRefusal::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}
