//! One sidecar process, and the state of the link to it.

use std::{sync::Arc, time::Duration};

use mcpfault_conductor::Conductor;
use mcpfault_crds::ADMIN_PORT;
use mcpfault_protocol::time::Time;
use tokio::time::Instant;

use crate::{
    attach::Obstacle,
    context::Context,
    link::{self, Link, Peer},
};

const REDIAL_AFTER: Duration = Duration::from_millis(250);
/// A sidecar is running a moment before it listens.
const UNREACHABLE_AFTER: Duration = Duration::from_secs(3);

pub struct Sidecar {
    pub container: String,
    pub peer: Peer,
    pub link: Option<Link>,
    pub up: bool,
    pub retired: bool,
    /// Since when it has been out of reach, and why.
    down: (Instant, String),
    next_dial: Instant,
}

impl Sidecar {
    pub fn new(container: String, peer: Peer) -> Sidecar {
        let now = Instant::now();
        Sidecar {
            container,
            peer,
            link: None,
            up: false,
            retired: false,
            down: (now, "no answer".into()),
            next_dial: now,
        }
    }

    pub fn reach(&mut self, pod: &str, context: &Arc<Context>, events: &link::Events) -> Result<&Link, Obstacle> {
        if self.link.is_none() && Instant::now() >= self.next_dial {
            self.link = Some(Link::open(context.clone(), self.peer.clone(), events.clone()));
        }
        let (since, why) = &self.down;
        self.link.as_ref().filter(|_| self.up).ok_or_else(|| match since.elapsed() < UNREACHABLE_AFTER {
            true => Obstacle::starting(pod),
            false => Obstacle::new(
                "SidecarUnreachable",
                format!("cannot reach the sidecar in pod {pod} ({why}): let the operator reach its port {ADMIN_PORT}, past any NetworkPolicy or mesh"),
            ),
        })
    }

    pub fn hang_up(&mut self, why: String) {
        let since = if std::mem::take(&mut self.up) { Instant::now() } else { self.down.0 };
        (self.link, self.down, self.next_dial) = (None, (since, why), Instant::now() + REDIAL_AFTER);
    }

    /// Lets the pod go for another experiment to use.
    pub fn stand_down(&mut self, conductor: &mut Conductor) {
        self.link.take().into_iter().for_each(Link::release);
        self.hang_up("released".into());
        self.down.0 = Instant::now();
        conductor.leave(self.peer.id, Time::now());
    }
}
