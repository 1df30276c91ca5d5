//! The one path that every call takes: `decide` starts it, `propose` or `redeem` has the policy
//! evaluate the call, and `commit` takes the result to the ledger.

mod answer;
mod arguments;
mod commit;
mod decide;
mod early_exit;
mod edit;
mod evaluator;
mod explain;
mod forecast;
mod in_task;
mod inputs;
mod progress;
mod propose;
mod redeem;
mod repeat;
mod settle;
mod tasks;

pub(crate) use answer::{about, check_overruns, each_answered, rejection};
pub(crate) use arguments::Arguments;
pub(crate) use early_exit::EarlyExit;
pub(crate) use evaluator::{Environment, Evaluator};
pub(crate) use tasks::task_view;
