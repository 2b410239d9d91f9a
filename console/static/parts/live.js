// A part of a view that loads its data, keeps it fresh, and says so when it cannot.

import { Refusal } from '../core/api.js';
import { fill, h } from '../core/dom.js';
import { clock, sentence } from '../core/format.js';
import { poll } from '../core/poll.js';
import { notice } from './layout.js';
import { failure, loading } from './states.js';

export const POLL_MS = 2000;

/**
 * `load` fetches, and `show` draws what it fetched; a null `everyMs` loads once.
 * The element has `reload()`, and `redraw()` for a change that needs no request.
 */
export function live({ signal }, { load, show, everyMs = POLL_MS, waiting }) {
  const node = h('div.stack', loading(waiting));
  let data, loadedAt, error;

  node.redraw = () => {
    if (!loadedAt) return error && fill(node, failure(error, node.reload));
    const stale = error && notice('warn', `Not updated since ${clock(loadedAt)}`, sentence(error.message));
    fill(node, stale, h('div.stack', { class: error && 'stale' }, show(data)));
  };
  node.reload = poll(signal, everyMs, async () => {
    try {
      [data, loadedAt, error] = [await load(signal), Date.now(), null];
    } catch (cause) {
      if (signal.aborted) return false;
      if (!(cause instanceof Refusal)) reportError(cause);
      error = cause;
      if (error.isFinal) loadedAt = null;
    }
    if (!signal.aborted) node.redraw();
    return !error?.isFinal;
  });
  return node;
}

/** For a view that must ask something before it can be laid out. What `build` returns may be live itself. */
export function prepared(page, load, build) {
  const node = h('div.stack');
  const show = (data) => queueMicrotask(() => node.replaceChildren(...build(data).filter(Boolean)));
  node.append(live(page, { load, show, everyMs: null }));
  return node;
}
