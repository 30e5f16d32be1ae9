//! Reads and writes files. Nothing here knows of a live run, or hides secrets.

pub mod env_file;
pub mod saved;
pub mod writing;
