//! Sidecars with no proxy behind them. Each speaks to the operator as a real one does, and makes up its calls.

use std::{
    collections::HashMap,
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{SinkExt, StreamExt};
use mcpfault_protocol::{
    digest::Digest,
    link::{
        ADMIN_PORT, Batch, IDLE_BATCH_EVERY, LINK_VERSION, Lease, Notice, Order, Plan, Redirect, RedirectStatus,
        SIDECAR_NAME,
    },
    pin::provider,
    record::{Answer, Call, CallEvent, Outcome, Record},
    time::Time,
};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::{TcpListener, TcpStream},
    time::MissedTickBehavior,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::codec::{Framed, LinesCodec};

static CALLS_PER_SECOND: AtomicU32 = AtomicU32::new(0);
const BATCHES_PER_SECOND: u32 = 10;
/// One call in this many is hit by the stage's fault, and the next is its retry.
const HIT_EVERY: u64 = 20;

pub async fn play(pods: HashMap<IpAddr, String>) -> anyhow::Result<()> {
    let identity = rcgen::generate_simple_self_signed([SIDECAR_NAME.to_owned()])?;
    let config = rustls::ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], identity.signing_key.into())?;
    let acceptor = TlsAcceptor::from(Arc::new(config));
    for (address, uid) in pods {
        let listener = TcpListener::bind((address, ADMIN_PORT)).await?;
        let acceptor = acceptor.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                drop(serve_operator(stream, &acceptor, uid.clone()).await);
            }
        });
    }
    let mut input = BufReader::new(tokio::io::stdin()).lines();
    while let Some(rate) = input.next_line().await? {
        CALLS_PER_SECOND.store(rate.parse()?, Relaxed);
    }
    Ok(())
}

async fn serve_operator(stream: TcpStream, acceptor: &TlsAcceptor, pod_uid: String) -> anyhow::Result<()> {
    stream.set_nodelay(true)?;
    let mut lines = Framed::new(acceptor.accept(stream).await?, LinesCodec::new());
    lines.send(serde_json::to_string(&Notice::Hello { pod_uid, link_version: LINK_VERSION })?).await?;
    let mut sidecar = FakeSidecar::new();
    let mut flushes = tokio::time::interval(Duration::from_secs(1) / BATCHES_PER_SECOND);
    flushes.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let notices = tokio::select! {
            line = lines.next() => sidecar.follow_order(serde_json::from_str(&line.transpose()?.unwrap_or_default())?),
            _ = flushes.tick(), if sidecar.is_collecting => Vec::from_iter(sidecar.flush()),
        };
        // A write for each, which costs the operator more than if they came together.
        for notice in notices {
            lines.send(serde_json::to_string(&notice)?).await?;
        }
    }
}

struct FakeSidecar {
    plan: Option<Box<Plan>>,
    lease: Option<Lease>,
    is_collecting: bool,
    made: u64,
    since: Time,
    last_batch: Time,
    /// Tells its caller and requests from the other sidecars'.
    salt: u64,
}

impl FakeSidecar {
    fn new() -> FakeSidecar {
        let now = Time::now();
        FakeSidecar {
            plan: None,
            lease: None,
            is_collecting: false,
            made: 0,
            since: now,
            last_batch: now,
            salt: fastrand::u64(..),
        }
    }

    fn follow_order(&mut self, order: Order) -> Vec<Notice> {
        let mut notices = Vec::new();
        match order {
            Order::Plan(plan) => self.plan = Some(plan),
            Order::Lease(lease) => self.lease = Some(lease),
            Order::Collect { after, .. } => {
                self.made = after;
                self.is_collecting = true;
                notices.extend(self.batch(Vec::new(), false));
            }
            Order::Ping(ping) => {
                notices.push(Notice::Pong { ping, now: Time::now() });
                if self.is_collecting {
                    notices.extend(self.batch(Vec::new(), false));
                }
            }
            Order::Release => {
                self.is_collecting = false;
                notices.extend(self.batch(Vec::new(), true));
            }
            _ => {}
        }
        notices
    }

    /// A batch of new calls. With none, there is one only if none has gone for a while.
    fn flush(&mut self) -> Option<Notice> {
        let mut records = Vec::new();
        if let (Some(plan), Some(stage)) = (&self.plan, self.lease.and_then(|lease| lease.stage)) {
            let calls = CALLS_PER_SECOND.load(Relaxed) / BATCHES_PER_SECOND;
            // Each call makes two records.
            let numbers = (self.made / 2..).take(calls as usize);
            records.extend(numbers.flat_map(|number| call_records(plan, stage, number, self.salt)));
        }
        if records.is_empty() && Time::now() - self.last_batch < IDLE_BATCH_EVERY {
            return None;
        }
        self.batch(records, false)
    }

    fn batch(&mut self, records: Vec<Record>, last: bool) -> Option<Notice> {
        self.made += records.len() as u64;
        self.last_batch = Time::now();
        Some(Notice::Batch(Batch {
            run: self.plan.as_ref()?.run.clone(),
            records,
            made: self.made,
            backlog: 0,
            since: self.since,
            through: self.last_batch,
            redirect_status: RedirectStatus { redirect: Redirect::Active, ..RedirectStatus::default() },
            last,
        }))
    }
}

fn call_records(plan: &Plan, stage: usize, id: u64, salt: u64) -> [Record; 2] {
    let stage = &plan.experiment.stages[stage];
    let is_retry = id % HIT_EVERY == 1;
    let first_attempt = if is_retry { id - 1 } else { id };
    let request = Digest(fastrand::Rng::with_seed(salt ^ first_attempt).u64(..));
    let call = Call {
        stage: stage.name.clone(),
        agent: "agent".into(),
        address: Some([127, 0, 0, 1].into()),
        source: Digest(salt),
        caller: Digest(salt),
        tool: format!("tool_{}", request.0 % 5),
        request,
        identifiers: vec![Digest(!request.0)],
        identifier_names: vec![Digest(1)],
        writes: Some(false),
        request_tokens: 20,
        ..Call::default()
    };
    let answer = match stage.faults.first() {
        Some(fault) if id.is_multiple_of(HIT_EVERY) => {
            Answer { faults: vec![fault.name.clone()], spoiled: true, outcome: Outcome::ToolError, ..Answer::default() }
        }
        _ => Answer {
            executed: true,
            outcome: Outcome::Ok,
            true_outcome: Some(Outcome::Ok),
            response_tokens: 300,
            true_tokens: Some(300),
            ..Answer::default()
        },
    };
    [CallEvent::Call(Arc::new(call)), CallEvent::Answer(Arc::new(answer))].map(|event| Record {
        id,
        at: Time::now(),
        event,
    })
}
