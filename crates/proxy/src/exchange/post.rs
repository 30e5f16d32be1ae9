//! A POST during a run: gives the engine its messages, sends the server those that may go, and chooses how to respond.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use mcpfault_engine::{CLAIM_TIMEOUT, Forwarded, Handling, Leeway, NoReply, Step, Submission};
use mcpfault_protocol::link::Unread;
use mcpfault_wire::{
    client::{Client, SESSION_HEADER},
    encoding::{Encoding, Format},
    envelope::{self, Text},
};
use tokio::time::timeout;

use super::{
    events::Events,
    own,
    rewrite::Rewrite,
    transport::{Caller, Gone, Head, NotWhole, Response, Transport, unless_client_leaves},
    watch::{self, Watcher},
    whole,
};
use crate::hub::{Channel, Legacy};

/// A request that the engine has taken.
struct Admitted<'a> {
    channel: Channel<'a>,
    is_batch: bool,
    is_legacy: bool,
}

pub async fn serve(caller: &Caller, transport: &mut impl Transport, client: Arc<Client>) {
    let admitted = match transport.read_request(&caller.proxy.request_budget).await {
        Ok(body) => admit(caller, client.clone(), &body),
        Err(NotWhole::TooLarge) => Err(Some(Unread::TooLarge)),
        Err(NotWhole::Broken) => return,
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
        Some(Step::Forward(forwarded, handling)) => (forwarded, handling),
        Some(Step::Reject(rejection)) => return Box::pin(own::status(transport, rejection)).await,
        _ => return,
    };
    if handling.may_change {
        transport.diverge();
    }
    let instead = match forwarded {
        Forwarded::AsItCame => None,
        Forwarded::Instead(body) => Some(Bytes::from(body)),
        Forwarded::Nothing => {
            return Box::pin(whole::from_proxy(caller, transport, channel, admitted.shape(handling))).await;
        }
    };
    let response = match transport.forward(instead).await {
        Ok(response) => response,
        Err(Gone::Server) => return channel.no_more_replies(NoReply::BrokenOff),
        Err(Gone::Client) => return,
    };
    if handling.introduces {
        let session = transport.response_header(SESSION_HEADER);
        channel.tell(|engine, id| engine.session_began(id, session.as_deref()));
    }
    let mut watcher = if response.is_refusal() {
        let seconds = transport.response_header("retry-after").and_then(|seconds| seconds.parse().ok());
        let retry_after = seconds.map(Duration::from_secs);
        channel.no_more_replies(NoReply::Refused { status: response.status, retry_after });
        Watcher::Done
    } else if handling.may_change || handling.subscribes || admitted.is_legacy {
        return Box::pin(respond(caller, transport, &admitted, handling, response)).await;
    } else {
        Watcher::new(caller, channel, handling, response)
    };
    transport.relay(&mut watcher).await;
}

/// Gives the engine the request's messages. If that fails it has had no effect, and the error is the reason under which
/// to count the request as unread, if it is to be counted.
fn admit<'a>(caller: &'a Caller, client: Arc<Client>, body: &Bytes) -> Result<Admitted<'a>, Option<Unread>> {
    let proxy = &caller.proxy;
    let (client, replies_on) = match proxy.legacy.of(&client) {
        Legacy::No => (client, None),
        Legacy::Session { name, channel, can_change }
            if can_change || !proxy.ask(|engine| engine.may_change_replies(&client)) =>
        {
            (Arc::new(client.in_legacy_session(&name)), Some(channel))
        }
        Legacy::Session { .. } | Legacy::Unknown => return Err(Some(Unread::UnknownStream)),
    };
    // A body is counted as unread only if it claims to be JSON.
    let counted = |why| if client.headers.has("content-type") { Some(why) } else { None };
    let encoding = Encoding::of(client.headers.all("content-encoding")).map_err(counted)?;
    let body = encoding.decoder(&proxy.request_budget).decode(body).and_then(Text::of).map_err(counted)?;
    let (messages, is_batch) = envelope::messages(&body).map_err(counted)?;
    let submission = Submission { client: &client, body: &body, messages: &messages, is_batch, replies_on };
    let channel = Channel::for_request(proxy, &submission).ok_or(None)?;
    Ok(Admitted { channel, is_batch, is_legacy: replies_on.is_some() })
}

async fn relay_unread(caller: &Caller, transport: &mut impl Transport, client: &Client, why: Option<Unread>) {
    if let Some(rejection) = caller.proxy.tell(|engine| engine.rejection(client)) {
        return own::status(transport, rejection).await;
    }
    if let Some(why) = why {
        caller.proxy.note_unread_request(why, caller.address);
    }
    watch::relay_unread(transport).await;
}

impl Admitted<'_> {
    fn shape(&self, handling: Handling) -> whole::Shape {
        whole::Shape { is_batch: self.is_batch, needs_stream: handling.needs_stream }
    }
}

/// Waits for the conductor or the guard. None if the client leaves first.
async fn await_decision(transport: &mut impl Transport, channel: &Channel<'_>) -> Option<Step> {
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
    transport: &mut impl Transport,
    admitted: &Admitted<'_>,
    handling: Handling,
    response: Response,
) {
    let channel = &admitted.channel;
    if admitted.is_legacy {
        return respond_to_legacy(transport, channel, handling).await;
    }
    // Only notifications were left of a batch.
    if !handling.expects_replies && !handling.subscribes {
        return whole::from_proxy(caller, transport, channel, admitted.shape(handling)).await;
    }
    match (response.format, response.encoding) {
        (Format::Events, Ok(encoding)) if handling.may_change || encoding == Encoding::Identity => {
            let leeway = if handling.keeps_head_back { Leeway::Status } else { Leeway::Message };
            let mut events = Events::of_response(caller, channel, handling, encoding, leeway);
            events.await_deliveries(channel.tell(|engine, id| engine.answer_own(id, Leeway::Message)));
            Rewrite::of_server(events, Head::Changed { content_type: None, length: None }).run(transport).await;
        }
        (Format::Json, Ok(encoding)) if handling.may_change => {
            whole::from_server(caller, transport, channel, admitted.shape(handling), encoding, response.length).await;
        }
        _ => transport.relay(&mut Watcher::new(caller, channel, handling, response)).await,
    }
}

/// With HTTP+SSE the POST gets 202 and every reply goes down the session's stream, unless a fault gives it a status.
async fn respond_to_legacy(transport: &mut impl Transport, channel: &Channel<'_>, handling: Handling) {
    if handling.awaits_status {
        match unless_client_leaves(transport, |_, cx| channel.poll_step(cx)).await {
            Some(Step::Reject(rejection)) => return own::status(transport, rejection).await,
            Some(_) => {}
            None => return,
        }
    }
    transport.relay(&mut ()).await;
}
