//! How long the trials will take at today's rate, and how long to wait so that faults stay a small share of all calls.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{documents, options::DeployedOptions, survey::Survey, trial::Trial};

/// For an experiment to start and end, and for the agents to react.
const TRIAL_OVERHEAD: Duration = Duration::from_secs(3);
/// Some of the calls are an estimate, so it aims a little below the share.
const MARGIN: f64 = 0.97;
/// However little traffic there is, an experiment must stay within the operator's limit on its length.
const LONGEST_CALM: Duration = Duration::from_secs(600);

/// The calls of the sweep so far.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct CallCounts {
    pub all: f64,
    pub hit: u64,
    pub seconds: f64,
}

/// What is left of a sweep.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outlook {
    pub trials: usize,
    /// It hits no more than these.
    pub most_requests: u64,
    pub most_calls: u64,
    pub seconds: u64,
}

pub fn outlook(trials: &[Trial], so_far: CallCounts, survey: &Survey, options: &DeployedOptions) -> Outlook {
    let most_calls = trials.iter().map(|trial| trial.most_calls(&survey.plan, &options.spec)).sum();
    let each = TRIAL_OVERHEAD + documents::shortest_calm(survey, options);
    let unpaced: Duration = trials.iter().map(|trial| each + time_to_hit(trial, survey, options)).sum();
    let paced = time_to_dilute(most_calls, so_far, survey, options).min(unpaced + LONGEST_CALM * trials.len() as u32);
    Outlook {
        trials: trials.len(),
        most_requests: trials.iter().map(Trial::most_requests).sum(),
        most_calls,
        seconds: unpaced.max(paced).as_secs(),
    }
}

/// How long this trial is to go with no fault first.
pub fn calm_before(trial: &Trial, so_far: CallCounts, survey: &Survey, options: &DeployedOptions) -> Duration {
    let needed = time_to_dilute(trial.most_calls(&survey.plan, &options.spec), so_far, survey, options);
    // The first of its requests may come at once.
    let while_it_hits = time_to_hit(&Trial { requests: trial.requests - 1, ..trial.clone() }, survey, options);
    needed.saturating_sub(while_it_hits).min(LONGEST_CALM)
}

/// Until the slowest of its agents has made the requests.
fn time_to_hit(trial: &Trial, survey: &Survey, options: &DeployedOptions) -> Duration {
    let rates = trial.cells_in(&survey.plan).map(|cell| survey.rate_of(&cell.injection.call));
    let slowest = rates.fold(f64::INFINITY, f64::min);
    seconds(f64::from(trial.requests) / slowest).min(options.stage_timeout.0)
}

/// Until there have been so many calls that `more` hits keep within the share.
fn time_to_dilute(more: u64, so_far: CallCounts, survey: &Survey, options: &DeployedOptions) -> Duration {
    if options.max_share >= 1.0 {
        return Duration::ZERO;
    }
    let calls_needed = (so_far.hit + more) as f64 / (options.max_share * MARGIN);
    seconds((calls_needed - so_far.all) / survey.total_rate())
}

/// Zero for a figure that is no length of time.
fn seconds(figure: f64) -> Duration {
    Duration::try_from_secs_f64(figure).unwrap_or_default()
}
