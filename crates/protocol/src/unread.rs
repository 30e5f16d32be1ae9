//! Traffic that the proxy passes on as it is.

use serde::{Deserialize, Serialize};

/// Why traffic was relayed without being read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UnreadReason {
    TooLarge,
    TooDeep,
    NotJson,
    UnknownEncoding,
    UnknownStream,
    NotHttp,
    /// A connection that had carried HTTP went on with a request that we cannot read.
    InvalidHttp,
    Upgraded,
    Tls,
}

impl UnreadReason {
    /// Its serialized name.
    pub fn label(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().into()
    }
}
