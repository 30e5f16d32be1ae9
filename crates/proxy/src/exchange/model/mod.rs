//! A request to a model during a run: gives it to the engine, and sends it on or fails it.

mod held;
mod watch;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use mcpfault_engine::{ChannelStep, HeldPart, ModelFailure, ModelRequest, ModelResponse, ModelStep};
use mcpfault_protocol::time::Time;
use mcpfault_wire::{
    client::Client,
    encoding::Encoding,
    model::{AnswerReader, AnswerSoFar, ModelError, ModelFormat, RequestCopy},
};

use self::watch::AnswerWatcher;
use super::{
    own_response,
    transport::{Caller, HttpTransport, PeerGone, RequestBodyError, ResponseSummary, unless_client_leaves},
    watch::relay_unread,
};
use crate::hub::ChannelHandle;

/// A request that the engine has taken.
struct ModelExchange<'a> {
    caller: &'a Caller,
    channel: ChannelHandle<'a>,
    format: &'static dyn ModelFormat,
}

pub async fn serve(
    caller: &Caller,
    transport: &mut impl HttpTransport,
    client: Arc<Client>,
    format: &'static dyn ModelFormat,
) {
    let budget = &caller.proxy.request_budget;
    let encoding = Encoding::of(client.headers.all("content-encoding"));
    let mut forwarded = None;
    let body = match transport.read_request(budget).await {
        Ok(body) if encoding == Ok(Encoding::Identity) => Ok(body),
        Ok(compressed) => {
            let mut copy = RequestCopy::new(encoding, budget);
            copy.push(&compressed);
            copy.finish()
        }
        Err(RequestBodyError::TooLarge) => {
            transport.copy_request(RequestCopy::new(encoding, budget));
            forwarded = Some(transport.forward(None).await);
            transport.take_request_copy().unwrap_or_else(|| RequestCopy::new(encoding, budget)).finish()
        }
        Err(RequestBodyError::Broken) => return,
    };
    let mut request = ModelRequest::new(client, format, body, Time::now());
    request.is_forwarded = forwarded.is_some();
    let Some(channel) = ChannelHandle::for_model(&caller.proxy, request) else {
        return match forwarded {
            Some(Ok(_)) => transport.relay(&mut ()).await,
            Some(Err(_)) => {}
            None => relay_unread(transport).await,
        };
    };
    let exchange = ModelExchange { caller, channel, format };
    let held = match exchange.next_step(transport).await {
        Some(ModelStep::Forward(held)) => held,
        Some(ModelStep::Fail(failure, _)) => return exchange.fail(transport, failure).await,
        _ => return,
    };
    let response = match forwarded {
        Some(response) => response,
        None => transport.forward(None).await,
    };
    match response {
        Ok(response) => exchange.respond(transport, response, held).await,
        Err(PeerGone::Server) => exchange.report(ModelResponse::BrokenOff(AnswerSoFar::default())),
        Err(PeerGone::Client) => {}
    }
}

impl ModelExchange<'_> {
    async fn respond(&self, transport: &mut impl HttpTransport, response: ResponseSummary, held: HeldPart) {
        if response.is_refusal() {
            self.report(ModelResponse::Refused { status: response.status, retry_after: retry_after(transport) });
            return transport.relay(&mut ()).await;
        }
        let budget = &self.caller.proxy.budget;
        let reader =
            response.encoding.and_then(|encoding| AnswerReader::new(self.format, response.format, encoding, budget));
        match reader {
            Err(why) => {
                self.report(ModelResponse::Unread(why));
                transport.relay(&mut ()).await;
            }
            Ok(reader) if held == HeldPart::Nothing => {
                let mut watcher = AnswerWatcher::new(self, reader);
                transport.relay(&mut watcher).await;
                watcher.client_left();
            }
            Ok(reader) if reader.is_a_stream() => Box::pin(self.hold_stream(transport, reader, held)).await,
            Ok(reader) => Box::pin(self.hold_body(transport, reader, response.length)).await,
        }
    }

    /// None if the client leaves first.
    async fn next_step(&self, transport: &mut impl HttpTransport) -> Option<ModelStep> {
        let step = match self.channel.take_step() {
            Some(step) => step,
            None => unless_client_leaves(transport, |_, cx| self.channel.poll_step(cx)).await?,
        };
        if let ChannelStep::Model(step) = step { Some(*step) } else { None }
    }

    fn report(&self, response: ModelResponse) {
        self.channel.tell(|engine, id| engine.model_responded(id, response));
    }

    /// For a request whose response has not begun. An exchange that is dropped with none is cut.
    async fn fail(&self, transport: &mut impl HttpTransport, failure: ModelFailure) {
        transport.diverge();
        let ModelFailure::Error(error) = failure else { return };
        let body = Bytes::from(self.format.error_body(&error));
        let ModelError { status, retry_after, .. } = error;
        let mut headers = vec![("content-type", own_response::JSON.to_owned())];
        headers.extend(retry_after.map(|wait| ("retry-after", wait.as_secs().to_string())));
        own_response::whole(transport, status, headers, body).await;
    }
}

/// OpenAI's and Anthropic's clients go by the header in milliseconds, where there is one.
fn retry_after(transport: &impl HttpTransport) -> Option<Duration> {
    let number_in = |header| transport.response_header(header)?.parse().ok();
    number_in("retry-after-ms").map(Duration::from_millis).or_else(|| number_in("retry-after").map(Duration::from_secs))
}
