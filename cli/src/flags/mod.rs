//! The flags that several commands share.

mod cluster;
mod experiment_file;
mod judge;
mod listing;
mod out;
mod reply;
mod run;
mod servers;
mod spans;

pub use self::{
    cluster::{ClusterArguments, EndpointArguments, ExperimentName},
    experiment_file::ExperimentFile,
    judge::JudgeArguments,
    listing::ListingArguments,
    out::claim_out,
    reply::ReplyArguments,
    run::{RunArguments, time_limit},
    servers::ServerArguments,
    spans::SpanArguments,
};
