//! What operators set up: policies, keys, people and logins.

mod access;
mod logins;
mod members;
mod policy;
mod swap;

pub use swap::{Activation, Continuity, Direction};
