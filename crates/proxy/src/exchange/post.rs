//! A POST during a run: gives the engine its messages, sends the server those that may go, and chooses how to respond.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use mcpfault_engine::{CLAIM_TIMEOUT, ChannelStep, EditScope, ForwardedBody, NoReply, ResponseHandling, Submission};
use mcpfault_protocol::link::UnreadReason;
use mcpfault_wire::{
    client::{Client, SESSION_HEADER},
    encoding::{BodyFormat, Encoding},
    envelope::{self, Text},
};
use tokio::time::timeout;

use super::{
    events::EventStream,
    json_response, own_response,
    rewrite::StreamRewriter,
    transport::{
        Caller, HttpTransport, OutgoingHead, PeerGone, RequestBodyError, ResponseSummary, unless_client_leaves,
    },
    watch::{self, ReplyWatcher},
};
use crate::hub::{ChannelHandle, LegacyMatch};

/// A request that the engine has taken.
struct AdmittedRequest<'a> {
    channel: ChannelHandle<'a>,
    is_batch: bool,
    is_legacy: bool,
}

pub async fn serve(caller: &Caller, transport: &mut impl HttpTransport, client: Arc<Client>) {
    let admitted = match transport.read_request(&caller.proxy.request_budget).await {
        Ok(body) => admit(caller, client.clone(), &body),
        Err(RequestBodyError::TooLarge) => Err(Some(UnreadReason::TooLarge)),
        Err(RequestBodyError::Broken) => return,
    };
    let admitted = match admitted {
        Ok(admitted) => admitted,
        Err(why) => return Box::pin(relay_unread(caller, transport, &client, why)).await,
    };
    let channel = &admitted.channel;
    let step = match channel.take_step() {
        Some(step) => Some(step),
        None => Box::pin(await_decision(transport, channel)).await,
    };
    let (forwarded, handling) = match step {
        Some(ChannelStep::Forward(forwarded, handling)) => (forwarded, handling),
        Some(ChannelStep::Reject(rejection)) => return Box::pin(own_response::status(transport, rejection)).await,
        _ => return,
    };
    if handling.may_change {
        transport.diverge();
    }
    let instead = match forwarded {
        ForwardedBody::AsItCame => None,
        ForwardedBody::Instead(body) => Some(Bytes::from(body)),
        ForwardedBody::Nothing => {
            return Box::pin(json_response::from_proxy(caller, transport, channel, admitted.shape(handling))).await;
        }
    };
    let response = match transport.forward(instead).await {
        Ok(response) => response,
        Err(PeerGone::Server) => return channel.no_more_replies(NoReply::BrokenOff),
        Err(PeerGone::Client) => return,
    };
    if handling.introduces {
        let session = transport.response_header(SESSION_HEADER);
        channel.tell(|engine, id| engine.session_began(id, session.as_deref()));
    }
    let mut watcher = if response.is_refusal() {
        let seconds = transport.response_header("retry-after").and_then(|seconds| seconds.parse().ok());
        let retry_after = seconds.map(Duration::from_secs);
        channel.no_more_replies(NoReply::Refused { status: response.status, retry_after });
        ReplyWatcher::Done
    } else if handling.may_change || handling.subscribes || admitted.is_legacy {
        return Box::pin(respond(caller, transport, &admitted, handling, response)).await;
    } else {
        ReplyWatcher::new(caller, channel, handling, response)
    };
    transport.relay(&mut watcher).await;
}

/// Gives the engine the request's messages. If that fails it has had no effect, and the error is the reason under which
/// to count the request as unread, if it is to be counted.
fn admit<'a>(
    caller: &'a Caller,
    client: Arc<Client>,
    body: &Bytes,
) -> Result<AdmittedRequest<'a>, Option<UnreadReason>> {
    let proxy = &caller.proxy;
    let (client, replies_on) = match proxy.legacy.of(&client) {
        LegacyMatch::No => (client, None),
        LegacyMatch::Session { name, channel, can_change }
            if can_change || !proxy.ask(|engine| engine.may_change_replies(&client)) =>
        {
            (Arc::new(client.in_legacy_session(&name)), Some(channel))
        }
        LegacyMatch::Session { .. } | LegacyMatch::Unknown => return Err(Some(UnreadReason::UnknownStream)),
    };
    // A body is counted as unread only if it claims to be JSON.
    let counted = |why| if client.headers.has("content-type") { Some(why) } else { None };
    let encoding = Encoding::of(client.headers.all("content-encoding")).map_err(counted)?;
    let body = encoding.decoder(&proxy.request_budget).decode(body).and_then(Text::of).map_err(counted)?;
    let (messages, is_batch) = envelope::messages(&body).map_err(counted)?;
    let submission = Submission { client: &client, body: &body, messages: &messages, is_batch, replies_on };
    let channel = ChannelHandle::for_request(proxy, &submission).ok_or(None)?;
    Ok(AdmittedRequest { channel, is_batch, is_legacy: replies_on.is_some() })
}

async fn relay_unread(caller: &Caller, transport: &mut impl HttpTransport, client: &Client, why: Option<UnreadReason>) {
    if let Some(rejection) = caller.proxy.tell(|engine| engine.rejection(client)) {
        return own_response::status(transport, rejection).await;
    }
    if let Some(why) = why {
        caller.proxy.note_unread_request(why, caller.address);
    }
    watch::relay_unread(transport).await;
}

impl AdmittedRequest<'_> {
    fn shape(&self, handling: ResponseHandling) -> json_response::ResponseShape {
        json_response::ResponseShape { is_batch: self.is_batch, needs_stream: handling.needs_stream }
    }
}

/// Waits for the conductor or the guard. None if the client leaves first.
async fn await_decision(transport: &mut impl HttpTransport, channel: &ChannelHandle<'_>) -> Option<ChannelStep> {
    // A client that has only closed its sending side looks like one that has left. Without us the server would have its
    // request by now either way, so a short wait does not take that from it.
    match timeout(CLAIM_TIMEOUT * 2, channel.next_step()).await {
        Ok(step) => Some(step),
        Err(_) => unless_client_leaves(transport, |_, cx| channel.poll_step(cx)).await,
    }
}

/// Responds with a success of the server's that may have to be changed, held or added to.
async fn respond(
    caller: &Caller,
    transport: &mut impl HttpTransport,
    admitted: &AdmittedRequest<'_>,
    handling: ResponseHandling,
    response: ResponseSummary,
) {
    let channel = &admitted.channel;
    if admitted.is_legacy {
        return respond_to_legacy(transport, channel, handling).await;
    }
    // Only notifications were left of a batch.
    if !handling.expects_replies && !handling.subscribes {
        return json_response::from_proxy(caller, transport, channel, admitted.shape(handling)).await;
    }
    match (response.format, response.encoding) {
        (BodyFormat::Events, Ok(encoding)) if handling.may_change || encoding == Encoding::Identity => {
            let leeway = if handling.keeps_head_back { EditScope::Status } else { EditScope::Message };
            let mut events = EventStream::of_response(caller, channel, handling, encoding, leeway);
            events.await_deliveries(channel.tell(|engine, id| engine.answer_stopped_calls(id, EditScope::Message)));
            StreamRewriter::of_server(events, OutgoingHead::Changed { content_type: None, length: None })
                .run(transport)
                .await;
        }
        (BodyFormat::Json, Ok(encoding)) if handling.may_change => {
            json_response::from_server(caller, transport, channel, admitted.shape(handling), encoding, response.length)
                .await;
        }
        _ => transport.relay(&mut ReplyWatcher::new(caller, channel, handling, response)).await,
    }
}

/// With HTTP+SSE the POST gets 202 and every reply goes down the session's stream, unless a fault gives it a status.
async fn respond_to_legacy(
    transport: &mut impl HttpTransport,
    channel: &ChannelHandle<'_>,
    handling: ResponseHandling,
) {
    if handling.awaits_status {
        match unless_client_leaves(transport, |_, cx| channel.poll_step(cx)).await {
            Some(ChannelStep::Reject(rejection)) => return own_response::status(transport, rejection).await,
            Some(_) => {}
            None => return,
        }
    }
    transport.relay(&mut ()).await;
}
