//! What a server lends an executor. A message is small for most of its life, and many
//! times as large while it is parsed or decided.

use futures_util::future::BoxFuture;
use oncegate_api::Problem;

/// Memory that is given back when this is dropped.
pub type Reservation = Box<dyn Send + Sync>;

/// The server's account of one message, which it counts until this is dropped.
pub trait Memory: Send + Sync {
    /// Waits for room to parse `json` and decide on it.
    fn reserve<'m>(&'m self, json: &'m [u8]) -> BoxFuture<'m, Result<Reservation, Problem>>;
}

/// For an executor that has one client, and a process to itself.
pub struct Unlimited;

impl Memory for Unlimited {
    fn reserve<'m>(&'m self, _: &'m [u8]) -> BoxFuture<'m, Result<Reservation, Problem>> {
        Box::pin(async { Ok(Box::new(()) as Reservation) })
    }
}
