//! `mcpfault demo`: one experiment against each scripted agent, side by side.

use std::{net::Ipv4Addr, path::PathBuf, process::ExitCode, sync::Arc, time::Duration};

use anyhow::Context;
use mcpfault_analysis::{RunEnding, report::Report};
use mcpfault_crds::{experiment::Experiment, file};
use mcpfault_demo::{
    agent::{CustomerQueue, CustomerTask, DemoAgentArguments, Policy, ScriptedAgent},
    airline::{Airline, Ledger},
    model,
    server::{self, ToolSet},
    store::Store,
};
use mcpfault_local::{LocalRun, Upstream};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::{
    flags::claim_out,
    output::OutputFormat,
    summary,
    terminal::{table, tell},
};

const EXPERIMENT: &str = include_str!("../../../deploy/examples/lost-refund.yaml");

#[derive(clap::Args)]
pub struct Arguments {
    /// Write each agent's report and trace under this directory.
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

struct AgentResult {
    agent: String,
    report: Report,
    ledger: Ledger,
}

pub async fn run(arguments: Arguments, output: OutputFormat) -> anyhow::Result<ExitCode> {
    let experiment = file::parse(EXPERIMENT.as_bytes(), 0)?.pop().context("the demo has no experiment")?.experiment;
    tell("Two scripted agents serve an airline's customers over MCP, each with a server and a stand-in model.");
    tell("For a while, mcpfault lets each refund go through and loses the reply.\n");
    let run_with = |policy| run_agent(policy, experiment.clone(), &arguments);
    let (careless, careful) = tokio::try_join!(run_with(Policy::Careless), run_with(Policy::Careful))?;
    let reports = serde_json::json!({&careless.agent: careless.report, &careful.agent: careful.report});
    output.show(&reports, || side_by_side(&[careless, careful]));
    Ok(ExitCode::SUCCESS)
}

/// Runs the experiment against one agent, which gets a server and a model of its own.
async fn run_agent(policy: Policy, experiment: Experiment, arguments: &Arguments) -> anyhow::Result<AgentResult> {
    let airline = Arc::new(Mutex::new(Airline::default()));
    let stop = CancellationToken::new();
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let upstream = Upstream::http(
        "airline".into(),
        &format!("http://{}", listener.local_addr()?),
        (Ipv4Addr::LOCALHOST, 0).into(),
    )
    .await?;
    tokio::spawn(server::serve(listener, ToolSet::Airline, Store::Own(airline.clone()), false, std::future::pending()));

    let url = format!("{}/mcp", upstream.proxy_url().unwrap_or_default());
    let model_api = start_model().await?;
    let agent = ScriptedAgent::new(DemoAgentArguments {
        policy,
        url: Some(url),
        billing_url: None,
        config: None,
        model_url: model_api.proxy_url().map(String::from),
        timeout_ms: 1000,
        log: false,
    })?;
    let directory = arguments.out.as_ref().map(|out| out.join(agent.name()));
    let out = claim_out(directory.as_deref())?;
    let mut run = LocalRun::start(experiment, &[upstream, model_api], None).await?;
    run.listen_to_models(false);
    if let Some(out) = &out {
        run.write_trace_to(out.start_trace()?);
    }
    let follow_run = async {
        while tokio::time::timeout(Duration::from_secs(2), run.until_over()).await.is_err() {
            let report = run.report();
            tell(&format!(
                "  {:9} {:11} {}",
                agent.name(),
                report.stage.as_deref().unwrap_or_default(),
                summary::progress(&report.overall.totals)
            ));
        }
        stop.cancel();
        run.finish(RunEnding::Completed).await
    };
    let queue = CustomerQueue {
        tasks: vec![CustomerTask::Refund, CustomerTask::Rebook],
        customers: None,
        first_booking: 1001,
        pause_ms: 100,
    };
    let (report, ()) = tokio::join!(follow_run, agent.work(&queue, &stop));
    let ledger = airline.lock().ledger.clone();
    if let Some(out) = &out {
        out.save(&mut run, &report)?;
    }
    Ok(AgentResult { agent: agent.name(), report, ledger })
}

/// Starts a stand-in model, and gives the proxy's socket in front of it.
async fn start_model() -> anyhow::Result<Upstream> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let api = format!("openai=http://{}/v1", listener.local_addr()?).parse()?;
    tokio::spawn(model::serve(listener, std::future::pending()));
    Upstream::model("model".into(), &api, (Ipv4Addr::LOCALHOST, 0).into()).await
}

fn side_by_side(results: &[AgentResult]) -> String {
    let row = |name: &str, cell: &dyn Fn(&AgentResult) -> String| {
        [name.to_owned()].into_iter().chain(results.iter().map(cell)).collect()
    };
    let paid_twice =
        |result: &AgentResult| result.ledger.refunds.values().filter(|refunds| refunds.len() > 1).count().to_string();
    let mut rows: Vec<Vec<String>> = vec![
        row("", &|result| result.agent.clone()),
        row("tool calls", &|result| result.report.overall.totals.calls.to_string()),
        row("replies withheld", &|result| result.report.overall.totals.faults.to_string()),
        row("retries", &|result| result.report.overall.totals.retries.to_string()),
        row("recovered", &|result| summary::recovered(&result.report.overall.totals)),
        row("token inflation", &|result| summary::inflation(&result.report.overall.totals)),
        row("model tokens", &|result| summary::model_bill(&result.report.overall.totals).unwrap_or_default()),
        row("model inflation", &|result| summary::model_inflation(&result.report.overall.totals).unwrap_or_default()),
        row("refunded twice, by the server's ledger", &paid_twice),
        Vec::new(),
    ];
    for (i, check) in results[0].report.checks.iter().enumerate() {
        rows.push(row(&check.name, &|result| result.report.checks[i].result.to_string()));
    }
    rows.extend([
        Vec::new(),
        row("verdict", &|result| result.report.verdict.map(|verdict| verdict.to_string()).unwrap_or_default()),
    ]);
    let mut reasons = String::new();
    for result in results {
        for reason in &result.report.reasons {
            reasons += &format!("{} agent, {reason}\n", result.agent);
        }
    }
    format!(
        "\n{}\n\n{reasons}\nThe experiment is deploy/examples/lost-refund.yaml. To try your own agent: mcpfault sweep --help",
        table(&rows)
    )
}
