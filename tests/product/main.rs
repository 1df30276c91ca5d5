//! The product from outside: the library's public API and the binary. It needs only Rust.

#![allow(
    clippy::unwrap_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::string_slice,
    reason = "a test stops at its first surprise"
)]

mod addresses;
mod approvals;
mod archive;
mod arguments;
mod attempts;
mod backups;
mod bounds;
mod budgets;
mod call_ids;
mod ceilings;
mod cli;
mod clocks;
mod config;
mod crossings;
mod diffs;
mod drafts;
mod edits;
mod erasure;
mod fields;
mod fixtures;
mod frozen;
mod fuzzed;
mod grants;
mod hostile;
mod imports;
mod lasting_grants;
mod layers;
mod ledger;
mod lists;
mod members;
mod operations;
mod overruns;
mod people;
mod proofs;
mod properties;
mod races;
mod random_policies;
mod refusals;
mod replicas;
mod rules;
mod secrets;
mod sessions;
mod shell;
mod shipping;
mod simulation;
mod stated;
mod support;
mod swaps;
mod targets;
mod tasks;
mod tokens;
mod upgrades;
mod values;
mod vouching;
mod warnings;
mod windows;
