//! HTTP clients for chat APIs. Both a model and the agent under test are reached by posting JSON.

pub mod model;
pub mod post;
