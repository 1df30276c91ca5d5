/** The one loop that waits for a person. */

const PAUSE_MS = 500;

/** Looks until `isWaiting` no longer holds for what it sees, and gives that. */
export async function waitWhile<Seen>(look: () => Promise<Seen>, isWaiting: (seen: Seen) => boolean, signal?: AbortSignal): Promise<Seen> {
  for (;;) {
    const seen = await look();
    if (!isWaiting(seen)) return seen;
    await pause(PAUSE_MS, signal);
  }
}

export async function pause(ms: number, signal?: AbortSignal): Promise<void> {
  signal?.throwIfAborted();
  await new Promise<void>((resolve) => {
    const end = (): void => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", end);
      resolve();
    };
    const timer = setTimeout(end, ms);
    signal?.addEventListener("abort", end);
  });
  signal?.throwIfAborted();
}
