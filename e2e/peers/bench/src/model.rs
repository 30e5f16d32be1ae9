//! A prompt and a streamed answer in OpenAI's Chat Completions, with the fields that its own have.

use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use serde_json::json;

const WORDS: [&str; 8] = [" Your", " flight", " to", " San", " Sebastián", " is", " booked", "."];
const ROWS_IN_A_RESULT: usize = 20;

/// The end of a request, after its first message: turns of a call and its result, of at least this many bytes.
pub fn earlier_turns(bytes: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(2);
    let mut turns = String::new();
    while turns.len() < bytes {
        let id = format!("call_{:x}", rng.u64(..));
        let row =
            |_| json!({"flight_id": rng.u32(..), "to": "San Sebastián", "note": "Boarding closes 20 minutes early."});
        let result = json!(Vec::from_iter((0..ROWS_IN_A_RESULT).map(row))).to_string();
        let function = json!({"name": "search_flights", "arguments": r#"{"from":"Oslo","passengers":2}"#});
        let asked = json!({"role": "assistant", "tool_calls": [{"id": id, "type": "function", "function": function}]});
        turns += &format!(",{asked},{}", json!({"role": "tool", "tool_call_id": id, "content": result}));
    }
    turns
}

pub fn prompt(id: u64, earlier_turns: &str) -> String {
    let wish = format!(r#"{{"role":"user","content":"Rebook BK-{id}."}}"#);
    format!(
        r#"{{"model":"m","stream":true,"stream_options":{{"include_usage":true}},"messages":[{wish}{earlier_turns}]}}"#
    )
}

/// An event for each token, with a `pause` after each.
pub fn answer(tokens: usize, pause: Duration) -> impl Stream<Item = Bytes> {
    let head = r#""id":"chatcmpl-B9MBs8CjcvOU2jLn4n570S5qMJKcT","object":"chat.completion.chunk","created":1741569952,"model":"m""#;
    let event = move |delta: &str, reason: &str| {
        let choice = format!(r#"{{"index":0,"delta":{{{delta}}},"logprobs":null,"finish_reason":{reason}}}"#);
        format!("data: {{{head},\"choices\":[{choice}],\"usage\":null}}\n\n")
    };
    let words = WORDS.iter().cycle().take(tokens).map(move |word| event(&format!(r#""content":"{word}""#), "null"));
    let usage = format!(r#""usage":{{"prompt_tokens":25000,"completion_tokens":{tokens}}}"#);
    let end = event("", r#""stop""#) + &format!("data: {{{head},\"choices\":[],{usage}}}\n\ndata: [DONE]\n\n");
    stream::iter(words.chain([end]).enumerate()).then(move |(index, event)| async move {
        if index > 0 && !pause.is_zero() {
            tokio::time::sleep(pause).await;
        }
        event.into()
    })
}
