//! The one loop that waits for a person.

use std::time::{Duration, Instant};

const PAUSE: Duration = Duration::from_millis(100);

/// Looks until `is_waiting` no longer holds for what it sees, or for at most `most`, and returns
/// what it saw last. It looks less often as the wait grows long.
pub async fn wait_while<T, Look: Future<Output = T>>(
    most: Duration,
    mut look: impl FnMut() -> Look,
    is_waiting: impl Fn(&T) -> bool,
) -> T {
    let start = Instant::now();
    loop {
        let seen = look().await;
        let pause = PAUSE + start.elapsed() / 200;
        if !is_waiting(&seen) || start.elapsed() + pause > most {
            return seen;
        }
        drop(seen);
        tokio::time::sleep(pause).await;
    }
}
