//! What operators set up: policies, keys, people and logins.

mod access;
mod logins;
mod members;
mod policy;

pub use policy::{Activation, Continuity};
