// Repeats a request: never two at once, never while the tab is hidden, and less often if it is slow.

/** A server spends at most a fifth of its time on one poll. */
const REST_PER_WORK = 4;
const MAX_REST_MS = 300_000;

/**
 * `work` returns whether to go on. Without `everyMs` it runs once.
 * The result is a function that has it run again as soon as it can.
 */
export function poll(signal, everyMs, work) {
  let timer, isBusy, isDue;
  async function run() {
    clearTimeout(timer);
    isDue = true;
    if (isBusy || signal.aborted || document.hidden) return;
    [isBusy, isDue] = [true, false];
    const began = performance.now();
    const goesOn = await work().finally(() => (isBusy = false));
    const rest = Math.min(MAX_REST_MS, Math.max(everyMs, REST_PER_WORK * (performance.now() - began)));
    if (isDue) run();
    else if (goesOn && everyMs) timer = setTimeout(run, rest);
  }
  document.addEventListener('visibilitychange', () => isDue && run(), { signal });
  signal.addEventListener('abort', () => clearTimeout(timer));
  run();
  return run;
}
