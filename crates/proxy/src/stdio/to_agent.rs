//! From the server to the agent: tells the engine of each line, and writes what it passes or delivers.

use std::{
    future::poll_fn,
    io,
    sync::atomic::Ordering::Relaxed,
    task::{Context, Poll},
};

use bytes::Bytes;
use mcpfault_engine::{ChannelStep, Delivery, EditScope, MessageDisposition, NoReply};
use mcpfault_protocol::link::UnreadReason;
use mcpfault_wire::envelope::{self, Message, Text};
use tokio::sync::mpsc;

use super::{
    lines::{LineRead, LineReader, LineWriter, is_worth_counting},
    session::StdioSession,
};
use crate::hub::ChannelHandle;

/// Past this many, the oldest is closed.
const MAX_SIDE_CHANNELS: usize = 1000;

/// The channel of a request that the engine answers by itself, or that subscribed to notices.
pub struct SideChannel<'a> {
    pub channel: ChannelHandle<'a>,
    pub is_subscription: bool,
}

/// What of a line from the server goes on to the agent now.
enum Passing {
    WholeLine,
    /// Only these of its messages, each on a line of its own.
    Messages(Vec<Text>),
}

pub struct ToAgent<'a, 's> {
    session: &'s StdioSession<'a>,
    agent: LineWriter,
    side_channels: Vec<SideChannel<'a>>,
}

impl<'a, 's> ToAgent<'a, 's> {
    pub fn new(session: &'s StdioSession<'a>, agent: LineWriter) -> Self {
        ToAgent { session, agent, side_channels: Vec::new() }
    }

    pub async fn run(mut self, mut server: LineReader, side_channels: mpsc::UnboundedReceiver<SideChannel<'a>>) {
        if self.relay(&mut server, side_channels).await.is_ok() {
            return;
        }
        let StdioSession { stream, cut, server_input_closed, .. } = self.session;
        stream.tell(|engine, id| engine.close_channel(id));
        self.side_channels.clear();
        self.agent.close();
        cut.cancel();
        // The server may yet have to answer a write that was kept back.
        let read_on = async {
            while let Some(line) = server.next().await {
                _ = self.handle_line(line, &mut server).await;
            }
        };
        server_input_closed.run_until_cancelled(read_on).await;
    }

    /// Fails if the agent is cut off, or has stopped reading.
    async fn relay(
        &mut self,
        server: &mut LineReader,
        mut side_channels: mpsc::UnboundedReceiver<SideChannel<'a>>,
    ) -> io::Result<()> {
        let StdioSession { proxy, stream, agent_left, .. } = self.session;
        let mut has_server_ended = false;
        loop {
            let has_agent_left = agent_left.is_cancelled();
            let is_draining = proxy.draining.is_cancelled();
            if has_agent_left {
                stream.tell(|engine, id| engine.abandon_held_replies(id));
            }
            if (has_server_ended || is_draining) && stream.is_settled() {
                while let Some(step) = stream.take_step() {
                    self.apply_step(step).await?;
                }
                return Ok(());
            }
            tokio::select! {
                biased;
                Some(side) = side_channels.recv() => {
                    self.side_channels.drain(..self.side_channels.len().saturating_sub(MAX_SIDE_CHANNELS));
                    self.side_channels.push(side);
                }
                step = poll_fn(|cx| self.poll_step(cx)) => self.apply_step(step).await?,
                () = agent_left.cancelled(), if !has_agent_left => {}
                () = proxy.draining.cancelled(), if !is_draining => {}
                line = server.next(), if !has_server_ended => match line {
                    Some(line) => self.handle_line(line, server).await?,
                    None => {
                        has_server_ended = true;
                        stream.no_more_replies(NoReply::BrokenOff);
                    }
                },
            }
        }
    }

    fn poll_step(&mut self, cx: &mut Context) -> Poll<ChannelStep> {
        for (index, side) in self.side_channels.iter().enumerate() {
            if let Poll::Ready(step) = side.channel.poll_step(cx) {
                if !side.is_subscription && side.channel.is_settled() {
                    self.side_channels.remove(index);
                }
                return Poll::Ready(step);
            }
        }
        loop {
            match self.session.stream.poll_step(cx) {
                Poll::Ready(ChannelStep::Notify(notice)) if !self.may_notify(&notice) => {}
                polled => return polled,
            }
        }
    }

    fn may_notify(&self, notice: &Text) -> bool {
        let is_about_a_list =
            Message::new(notice.as_str()).method().is_some_and(|name| name.ends_with("/list_changed"));
        !is_about_a_list || self.session.is_initialized.load(Relaxed)
    }

    async fn apply_step(&mut self, step: ChannelStep) -> io::Result<()> {
        match step {
            ChannelStep::Deliver(_, Delivery::Message { text, .. }) | ChannelStep::Notify(text) => {
                self.agent.write_line(text.as_str()).await
            }
            ChannelStep::Deliver(_, Delivery::Cut(text)) => {
                let bytes = text.map(|text| text.bytes().clone()).unwrap_or_default();
                self.agent.write(&bytes[..bytes.len() / 2]).await?;
                Err(io::ErrorKind::ConnectionAborted.into())
            }
            ChannelStep::Deliver(..)
            | ChannelStep::Forward(..)
            | ChannelStep::Reject(_)
            | ChannelStep::Model(_)
            | ChannelStep::Release => Ok(()),
        }
    }

    async fn handle_line(&mut self, line: LineRead, server: &mut LineReader) -> io::Result<()> {
        let line = match line {
            LineRead::Whole(line) => line,
            LineRead::LateLineFeed(line_feed) => return self.agent.end_line(&line_feed).await,
            LineRead::TooLong(start) => {
                self.note_unreadable_line(UnreadReason::TooLarge);
                return server.pass_rest(&start, &mut self.agent).await;
            }
        };
        match self.tell(&line) {
            Ok(Passing::WholeLine) => self.agent.write(&line).await,
            Ok(Passing::Messages(passing)) => {
                for message in passing {
                    self.agent.write_line(message.as_str()).await?;
                }
                Ok(())
            }
            Err(why) => {
                if is_worth_counting(&line, why) {
                    self.note_unreadable_line(why);
                }
                self.agent.write(&line).await
            }
        }
    }

    /// Tells the engine of the line's messages.
    fn tell(&self, line: &Bytes) -> Result<Passing, UnreadReason> {
        let body = Text::of(line.clone())?;
        let (messages, _) = envelope::messages(&body)?;
        let mut passing = Vec::new();
        for message in &messages {
            if self.route_message(&body, message) {
                passing.push(message);
            }
        }
        if passing.len() == messages.len() {
            return Ok(Passing::WholeLine);
        }
        Ok(Passing::Messages(passing.into_iter().map(|message| body.part(message.text)).collect()))
    }

    /// Gives a message to whoever waits for it. Returns whether it also goes on to the agent now.
    fn route_message(&self, body: &Text, message: &Message) -> bool {
        let StdioSession { backchannel, stream, .. } = self.session;
        if let Some(id) = message.answered_id()
            && backchannel.take_reply(id, || body.part(message.text))
        {
            return false;
        }
        let tell = |channel: &ChannelHandle| {
            channel.tell(|engine, id| engine.server_sent(id, body, message, EditScope::Message))
        };
        if message.method().is_some_and(|name| name == "notifications/subscriptions/acknowledged") {
            for side in self.side_channels.iter().filter(|side| side.is_subscription) {
                tell(&side.channel);
            }
        }
        tell(stream) == MessageDisposition::Passes
    }

    /// Counts a line that cannot be read. If just one call waits, a long one is taken to be its reply.
    fn note_unreadable_line(&self, why: UnreadReason) {
        let StdioSession { proxy, client, stream, .. } = self.session;
        proxy.note_unread(why, client.address);
        if why != UnreadReason::NotJson && stream.replies_expected() == 1 {
            stream.no_more_replies(NoReply::Unread);
        }
    }
}
