//! The one path that every call takes. Each stage is a type that only the stage before it makes:
//!
//! ```text
//! a call:   Stated ──▶ Repeats ──▶ Proposal ─┐
//! a token:  Verified ──▶ its intent ──▶ Spend ─┴─▶ Finding ──▶ Ruling ──▶ Decision
//! ```
//!
//! A `Round` takes a request through them under one policy, and `Evidence` gathers its audit record.

mod answer;
mod arguments;
mod commit;
mod decide;
mod early_exit;
mod edit;
mod evaluator;
mod evidence;
mod explain;
mod forecast;
mod guards;
mod propose;
mod redeem;
mod refused;
mod repeat;
mod round;
mod serving;
mod settle;
mod stated;
mod tasks;

pub(crate) use answer::{about, check_overruns, each_answered, rejection};
pub(crate) use arguments::Arguments;
pub(crate) use early_exit::EarlyExit;
pub(crate) use evaluator::{Environment, Evaluator};
pub(crate) use tasks::task_view;
