//! One module for each command, or for a few that share their output.

pub mod demo;
pub mod gateway;
pub mod halt;
pub mod history;
pub mod init;
pub mod judge;
pub mod launch;
pub mod matrix;
pub mod preflight;
pub mod report;
pub mod run;
pub mod start;
pub mod stdio_server;
pub mod steer;
pub mod sweep;
pub mod talk;
pub mod tools;
pub mod trace;
pub mod validate;
pub mod warden;
pub mod watch;
pub mod wrap;
