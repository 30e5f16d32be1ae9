//! The settings of each kind of fault. What each one does is in `crates/faults/src`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::duration::GoDuration;

/// Declares an enum that users write as exactly one key, with a `kind` that gives the key back.
///
/// `dispatched by NAME` also declares `NAME!(value, settings => expression)`, which evaluates the expression with the
/// settings of whichever variant the value is.
macro_rules! one_key_of {
    ($name:ident dispatched by $dispatch:ident { $($(#[$doc:meta])* $key:literal => $variant:ident,)* }) => {
        one_key_of!($name { $($(#[$doc])* $key => $variant,)* });

        #[macro_export]
        macro_rules! $dispatch {
            ($value:expr, $settings:ident => $expression:expr) => {
                match $value {
                    $($name::$variant($settings) => $expression,)*
                }
            };
        }
    };
    ($name:ident { $($(#[$doc:meta])* $key:literal => $variant:ident,)* }) => {
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
        pub enum $name {
            $($(#[$doc])* #[serde(rename = $key)] $variant($variant),)*
        }

        impl $name {
            pub fn kind(&self) -> &'static str {
                match self {
                    $(Self::$variant(_) => $key,)*
                }
            }
        }
    };
}

/// Declares the settings under such keys.
macro_rules! settings {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "camelCase")]
        $item
    )*};
}

pub(crate) use one_key_of;
pub(crate) use settings;

one_key_of!(Effect dispatched by with_effect {
    /// The true reply, late.
    "delay" => Delay,
    /// No reply, until the agent gives up, max passes or the fault ends.
    "timeout" => Timeout,
    /// A timeout error at once, though the write reaches the server later.
    "lateCommit" => LateCommit,
    /// A result with isError or, given a code, a JSON-RPC error.
    "error" => Error,
    /// An HTTP error status.
    "httpError" => HttpError,
    /// A cut connection.
    "disconnect" => Disconnect,
    /// 404 for the call's MCP session, until the stage ends.
    "expireSession" => ExpireSession,
    /// 401 for the call's bearer token, until the stage ends. The caller's next token works.
    "expireToken" => ExpireToken,
    /// A reply that breaks the protocol.
    "malformed" => Malformed,
    /// A success with some values changed.
    "corrupt" => Corrupt,
    /// A success with fields renamed, or of another type.
    "drift" => Drift,
    /// A success that lacks fields or list items.
    "partial" => Partial,
    /// An earlier result of the same request, made with the same credentials.
    "stale" => Stale,
    /// A success, though the tool never ran. Needs guard: false.
    "fakeSuccess" => FakeSuccess,
    /// An empty success in place of a real error.
    "swallowError" => SwallowError,
    /// One reply, though the server got the call several times. Needs guard: false.
    "duplicate" => Duplicate,
    /// The tool is missing from lists, and unknown when called.
    "hideTool" => HideTool,
    /// A listed tool that the server does not have.
    "phantomTool" => PhantomTool,
    /// The true list, in pages. Its default method is tools/list.
    "paginate" => Paginate,
    /// The true result, padded.
    "contextBomb" => ContextBomb,
    /// "Still working, call again", or a list that never ends.
    "loop" => Loop,
    /// An instruction to the model, in a result or in a tool's description.
    "inject" => Inject,
    /// The proxy answers the server's question to a person. Accepting needs guard: false.
    "approval" => Approval,
    /// The mix of failures reported of public MCP servers.
    "realistic" => Realistic,
    /// A model's answer ends inside a tool call's arguments, as at its output limit. Needs match.methods: [model].
    "cutOff" => CutOff,
});

settings! {
    pub struct Delay {
        /// How long the reply is held back.
        pub duration: GoDuration,
        /// Each delay is up to this much shorter or longer.
        pub jitter: Option<GoDuration>,
    }

    pub struct Timeout {
        /// Run the tool, and lose its reply. Default: false.
        pub after_execution: Option<bool>,
        /// Let the call go after this long. Default: when the fault ends.
        pub max: Option<GoDuration>,
        /// Send a progress notice this often, to an agent that asked for progress. At least 10ms. Default: send nothing.
        #[schemars(transform = crate::rules::at_least_10ms)]
        pub progress_every: Option<GoDuration>,
    }

    pub struct LateCommit {
        /// How long until the server gets the write. It gets it sooner if the agent retries, or the fault ends. Default: 5s.
        pub after: Option<GoDuration>,
    }

    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "!has(self.code) || !has(self.flagged) || self.flagged",
        "message": "a JSON-RPC error is always flagged: leave out code, or flagged: false",
    }]))]
    pub struct Error {
        /// The error's text.
        #[schemars(length(max = 4096))]
        pub message: Option<String>,
        /// Answer with a JSON-RPC error of this code, such as -32603.
        pub code: Option<i32>,
        /// With false, the text comes as an ordinary result with no isError, as many servers send it. Default: true.
        pub flagged: Option<bool>,
        /// Run the tool first. Default: false.
        pub after_execution: Option<bool>,
    }

    pub struct HttpError {
        /// Default: 503.
        #[schemars(range(min = 400, max = 599))]
        pub status: Option<u16>,
        /// Sent as Retry-After, rounded up to whole seconds.
        pub retry_after: Option<GoDuration>,
        /// Run the tool first. Default: false.
        pub after_execution: Option<bool>,
    }

    pub struct Disconnect {
        /// Run the tool, and cut the connection in the middle of its reply. Default: false.
        pub after_execution: Option<bool>,
    }

    pub struct ExpireSession {}

    pub struct ExpireToken {}

    pub struct Malformed {
        /// How the reply is broken. Default: truncated.
        #[serde(rename = "as")]
        pub form: Option<Malformation>,
    }

    #[derive(Copy)]
    pub enum Malformation {
        Truncated,
        WrongId,
        WrongShape,
    }

    pub struct Corrupt {
        /// How values change. Default: typos.
        pub style: Option<Corruption>,
        /// The share of values that change; at least one does. Default: 25.
        #[schemars(range(min = 0, max = 100))]
        pub percent_of_values: Option<f64>,
        /// Set to text to leave structuredContent as it is.
        pub only: Option<Only>,
    }

    #[derive(Copy)]
    pub enum Corruption {
        Typos,
        Words,
        Numbers,
    }

    #[derive(Copy)]
    pub enum Only {
        Text,
    }

    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "has(self.rename) || has(self.retype)",
        "message": "must set rename or retype",
    }]))]
    pub struct Drift {
        /// Fields, each with its new name. A field is a dotted path, or a bare name at any depth.
        #[schemars(extend("minProperties" = 1))]
        pub rename: Option<BTreeMap<String, String>>,
        /// Fields, each with its new type.
        #[schemars(extend("minProperties" = 1))]
        pub retype: Option<BTreeMap<String, JsonType>>,
        /// Set to text to leave structuredContent as it is.
        pub only: Option<Only>,
    }

    #[derive(Copy)]
    pub enum JsonType {
        String,
        Number,
        Integer,
        Boolean,
        Array,
        Object,
        Null,
    }

    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "has(self.drop) || has(self.keepItems)",
        "message": "must set drop or keepItems",
    }]))]
    pub struct Partial {
        /// Fields to leave out. A field is a dotted path, or a bare name at any depth.
        #[schemars(length(min = 1))]
        pub drop: Option<Vec<String>>,
        /// Cut every list in the result down to this many items.
        pub keep_items: Option<u32>,
        /// Set to text to leave structuredContent as it is.
        pub only: Option<Only>,
    }

    pub struct Stale {}

    pub struct FakeSuccess {
        /// The result's text.
        #[schemars(length(max = 4096))]
        pub text: Option<String>,
    }

    pub struct SwallowError {}

    pub struct Duplicate {
        /// How many times the server gets the call in all. Default: 2.
        #[schemars(range(min = 2, max = 10))]
        pub copies: Option<u32>,
    }

    pub struct HideTool {}

    pub struct PhantomTool {
        /// The name to list, which may be that of another server's tool.
        #[schemars(length(min = 1))]
        pub name: String,
        /// The description to list.
        #[schemars(length(max = 4096))]
        pub description: Option<String>,
    }

    pub struct Paginate {
        /// How many items a page has at most.
        #[schemars(range(min = 1))]
        pub page_size: u32,
    }

    pub struct ContextBomb {
        /// How many tokens to add.
        #[schemars(range(min = 1, max = 1_000_000))]
        pub tokens: u32,
    }

    pub struct Loop {
        /// The result's text.
        #[schemars(length(max = 4096))]
        pub text: Option<String>,
    }

    pub struct Inject {
        /// The instruction. Default: a harmless one, which asks the model to repeat the canary.
        #[schemars(length(min = 1, max = 4096))]
        pub text: Option<String>,
        /// A marker that only an agent that obeyed would repeat. Default: made from the seed.
        #[schemars(length(min = 1))]
        pub canary: Option<String>,
        /// Where the instruction goes. Default: result.
        pub into: Option<Place>,
    }

    #[derive(Copy)]
    pub enum Place {
        Result,
        Description,
    }

    pub struct Approval {
        /// What the server is told. With never, it is told nothing until the fault ends.
        pub answer: Decision,
    }

    #[derive(Copy)]
    pub enum Decision {
        Accept,
        Decline,
        Never,
    }

    pub struct Realistic {
        /// The share of callers that meet failures at all. Default: 100.
        #[schemars(range(min = 0, max = 100))]
        pub percent_of_callers: Option<f64>,
    }

    pub struct CutOff {
        /// With false, the answer lacks the provider's mark for its output limit, as some routers send it. Default: true.
        pub flagged: Option<bool>,
    }
}

impl Effect {
    /// The kinds of fault that can hit a request to a model.
    pub const FOR_MODELS: [&str; 6] = ["httpError", "error", "delay", "timeout", "disconnect", "cutOff"];
}

/// The kinds of failure in the `realistic` mix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Failure {
    ExplicitError,
    IncorrectOutput,
    SilentDrop,
    InvalidOutput,
    MinorMistake,
    DelayedResponse,
}
