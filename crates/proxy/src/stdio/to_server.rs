//! From the agent to the server: gives the engine each line, and writes those that may go, with our own among them.

use std::{io, sync::atomic::Ordering::Relaxed, time::Duration};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use mcpfault_engine::{ChannelStep, EditScope, ForwardedBody, OwnMessage, Submission};
use mcpfault_protocol::link::UnreadReason;
use mcpfault_wire::envelope::{self, Text};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};

use super::{
    lines::{LineRead, LineReader, LineWriter, is_worth_counting},
    session::StdioSession,
    to_agent::SideChannel,
};
use crate::hub::ChannelHandle;

/// Lines keep their order behind one that waits for a decision, but only this long. The guard may be waiting for a call
/// whose server has asked the agent something, and the answer is a later line.
const KEEP_ORDER_FOR: Duration = Duration::from_millis(100);

/// A line that the engine has taken.
struct AdmittedLine<'a> {
    channel: ChannelHandle<'a>,
    line: Bytes,
}

pub struct ToServer<'a, 's> {
    session: &'s StdioSession<'a>,
    server: LineWriter,
    side_channels: mpsc::UnboundedSender<SideChannel<'a>>,
    undecided: FuturesUnordered<BoxFuture<'a, (AdmittedLine<'a>, ChannelStep)>>,
    keep_order_until: Instant,
}

impl<'a, 's> ToServer<'a, 's> {
    pub fn new(
        session: &'s StdioSession<'a>,
        server: LineWriter,
        side_channels: mpsc::UnboundedSender<SideChannel<'a>>,
    ) -> Self {
        let undecided = FuturesUnordered::new();
        ToServer { session, server, side_channels, undecided, keep_order_until: Instant::now() }
    }

    /// Closes the server's input once the agent has gone, and no write of the agent's is still kept back.
    pub async fn run(mut self, agent: LineReader, mut own_messages: mpsc::UnboundedReceiver<OwnMessage>) {
        if self.relay(agent, &mut own_messages).await.is_err() {
            return;
        }
        let StdioSession { proxy, client, agent_left, .. } = self.session;
        agent_left.cancel();
        if !proxy.tell(|engine| engine.client_leaves_server(client)) {
            return;
        }
        while let Some(message) = own_messages.recv().await {
            if matches!(message, OwnMessage::EndSession) || self.write_own(message).await.is_err() {
                return;
            }
        }
    }

    /// Fails if the server has closed its input.
    async fn relay(&mut self, mut agent: LineReader, own: &mut mpsc::UnboundedReceiver<OwnMessage>) -> io::Result<()> {
        let mut has_ended = false;
        while !has_ended || !self.undecided.is_empty() {
            let must_keep_order = !self.undecided.is_empty() && Instant::now() < self.keep_order_until;
            tokio::select! {
                biased;
                () = self.session.cut.cancelled() => break,
                Some(message) = own.recv() => self.write_own(message).await?,
                Some((admitted, step)) = self.undecided.next() => {
                    self.apply_step(admitted, step).await?;
                    // Its line feed may have come and gone while it waited.
                    self.server.end_line(b"\n").await?;
                }
                () = sleep_until(self.keep_order_until), if must_keep_order => {}
                line = agent.next(), if !has_ended && !must_keep_order => match line {
                    Some(LineRead::Whole(line)) => self.handle_line(line).await?,
                    Some(LineRead::LateLineFeed(line_feed)) => self.server.end_line(&line_feed).await?,
                    Some(LineRead::TooLong(start)) => {
                        self.note_unread(UnreadReason::TooLarge);
                        agent.pass_rest(&start, &mut self.server).await?;
                    }
                    None => has_ended = true,
                },
            }
        }
        self.undecided.clear();
        Ok(())
    }

    async fn write_own(&mut self, message: OwnMessage) -> io::Result<()> {
        match message {
            OwnMessage::Call { text, .. } | OwnMessage::Response(text) => self.server.write_line(&text).await,
            OwnMessage::EndSession => Ok(()),
        }
    }

    async fn handle_line(&mut self, line: Bytes) -> io::Result<()> {
        let channel = match self.admit(&line) {
            Ok(Some(channel)) => channel,
            Ok(None) => return self.server.write(&line).await,
            Err(why) => {
                if is_worth_counting(&line, why) {
                    self.note_unread(why);
                }
                return self.server.write(&line).await;
            }
        };
        let admitted = AdmittedLine { channel, line };
        if let Some(step) = admitted.channel.take_step() {
            return self.apply_step(admitted, step).await;
        }
        self.keep_order_until = Instant::now() + KEEP_ORDER_FOR;
        let decided = async move {
            let step = admitted.channel.next_step().await;
            (admitted, step)
        };
        self.undecided.push(decided.boxed());
        Ok(())
    }

    /// None if no run reads it.
    fn admit(&self, line: &Bytes) -> Result<Option<ChannelHandle<'a>>, UnreadReason> {
        let StdioSession { proxy, client, stream, is_initialized, .. } = self.session;
        if !proxy.is_reading() {
            return Ok(None);
        }
        let body = Text::of(line.clone())?;
        let (messages, is_batch) = envelope::messages(&body)?;
        if messages.iter().any(|message| message.method().is_some_and(|name| name == "notifications/initialized")) {
            is_initialized.store(true, Relaxed);
        }
        let submission = Submission { client, body: &body, messages: &messages, is_batch, replies_on: Some(stream.id) };
        Ok(ChannelHandle::for_request(proxy, &submission))
    }

    async fn apply_step(
        &mut self,
        AdmittedLine { channel, line }: AdmittedLine<'a>,
        step: ChannelStep,
    ) -> io::Result<()> {
        // No fault gives a status on stdio.
        let ChannelStep::Forward(forwarded, handling) = step else { return self.server.write(&line).await };
        let is_answered_here = forwarded == ForwardedBody::Nothing
            && !channel.tell(|engine, id| engine.answer_stopped_calls(id, EditScope::Message)).is_empty();
        if is_answered_here || handling.subscribes {
            _ = self.side_channels.send(SideChannel { channel, is_subscription: handling.subscribes });
        }
        match forwarded {
            ForwardedBody::AsItCame => self.server.write(&line).await,
            ForwardedBody::Instead(message) => self.server.write_line(&message).await,
            ForwardedBody::Nothing => Ok(()),
        }
    }

    fn note_unread(&self, why: UnreadReason) {
        self.session.proxy.note_unread_request(why, self.session.client.address);
    }
}
