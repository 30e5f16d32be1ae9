//! HTTP clients for chat APIs. Both a model and the agent under test are reached by posting JSON.

#[cfg(test)]
pub mod fake_api;
pub mod model;
pub mod post;

#[cfg(test)]
mod tests;
