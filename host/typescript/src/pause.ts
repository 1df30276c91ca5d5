const POLL_MS = 500;

/** The time between two looks at the gate. */
export async function pause(signal?: AbortSignal): Promise<void> {
  signal?.throwIfAborted();
  await new Promise<void>((resolve) => {
    const end = (): void => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", end);
      resolve();
    };
    const timer = setTimeout(end, POLL_MS);
    signal?.addEventListener("abort", end);
  });
  signal?.throwIfAborted();
}
