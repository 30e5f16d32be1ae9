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
use mcpfault_crds::ADMIN_PORT;
use mcpfault_protocol::{
    digest::Digest,
    link::{Batch, Lease, Notice, Order, Plan, Redirect, RedirectStatus, SIDECAR_NAME},
    pin::provider,
    record::{Answer, Call, Half, Outcome, Record},
    time::Time,
};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::{TcpListener, TcpStream},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::codec::{Framed, LinesCodec};

static CALLS_PER_SECOND: AtomicU32 = AtomicU32::new(0);
const BATCHES_PER_SECOND: u32 = 10;
/// One call in this many is hit by the stage's fault, and the next is its retry.
const HIT_EVERY: u64 = 20;

pub async fn play(pods: HashMap<IpAddr, String>) -> anyhow::Result<()> {
    let own = rcgen::generate_simple_self_signed([SIDECAR_NAME.to_owned()])?;
    let config = rustls::ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![own.cert.der().clone()], own.signing_key.into())?;
    let acceptor = TlsAcceptor::from(Arc::new(config));
    for (address, uid) in pods {
        let (listener, acceptor) = (TcpListener::bind((address, ADMIN_PORT)).await?, acceptor.clone());
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                drop(converse(stream, &acceptor, uid.clone()).await);
            }
        });
    }
    let mut input = BufReader::new(tokio::io::stdin()).lines();
    while let Some(rate) = input.next_line().await? {
        CALLS_PER_SECOND.store(rate.parse()?, Relaxed);
    }
    Ok(())
}

async fn converse(stream: TcpStream, acceptor: &TlsAcceptor, pod_uid: String) -> anyhow::Result<()> {
    stream.set_nodelay(true)?;
    let mut lines = Framed::new(acceptor.accept(stream).await?, LinesCodec::new());
    lines.send(serde_json::to_string(&Notice::Hello { pod_uid })?).await?;
    let (mut plan, mut lease, mut collecting) = (None::<Box<Plan>>, None::<Lease>, false);
    let (mut flushes, since) = (tokio::time::interval(Duration::from_secs(1) / BATCHES_PER_SECOND), Time::now());
    let (mut made, salt) = (0, fastrand::u64(..));
    loop {
        let order = tokio::select! {
            line = lines.next() => Some(serde_json::from_str(&line.transpose()?.unwrap_or_default())?),
            _ = flushes.tick(), if collecting => None,
        };
        let last = order == Some(Order::Release);
        match order {
            Some(Order::Plan(new)) => plan = Some(new),
            Some(Order::Lease(new)) => lease = Some(new),
            Some(Order::Collect { after }) => (made, collecting) = (after, true),
            Some(Order::Ping(ping)) => {
                lines.send(serde_json::to_string(&Notice::Pong { ping, now: Time::now() })?).await?
            }
            Some(Order::Release) | None => {
                let Some(plan) = &plan else { continue };
                let (calls, stage) = (CALLS_PER_SECOND.load(Relaxed) / BATCHES_PER_SECOND, lease.and_then(|l| l.stage));
                let numbers = (made / 2..).take(calls as usize);
                let records: Vec<_> =
                    numbers.filter_map(|number| Some(call(plan, stage?, number, salt))).flatten().collect();
                made += records.len() as u64;
                let redirect_status = RedirectStatus { redirect: Redirect::Active, ..RedirectStatus::default() };
                let batch = Batch {
                    run: plan.run.clone(),
                    records,
                    made,
                    backlog: 0,
                    since,
                    through: Time::now(),
                    redirect_status,
                    last,
                };
                lines.send(serde_json::to_string(&Notice::Batch(batch))?).await?;
                collecting = !last;
            }
            Some(_) => {}
        }
    }
}

fn call(plan: &Plan, stage: usize, id: u64, salt: u64) -> [Record; 2] {
    let (stage, is_retry) = (&plan.experiment.stages[stage], id % HIT_EVERY == 1);
    let request = Digest(fastrand::Rng::with_seed(salt ^ (id - u64::from(is_retry))).u64(..));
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
    let answer = match stage.faults.first().filter(|_| id.is_multiple_of(HIT_EVERY)) {
        Some(fault) => {
            Answer { faults: vec![fault.name.clone()], spoiled: true, outcome: Outcome::ToolError, ..Answer::default() }
        }
        None => Answer {
            executed: true,
            outcome: Outcome::Ok,
            true_outcome: Some(Outcome::Ok),
            response_tokens: 300,
            true_tokens: Some(300),
            ..Answer::default()
        },
    };
    [Half::Call(Arc::new(call)), Half::Answer(Arc::new(answer))].map(|half| Record { id, at: Time::now(), half })
}
