// Calls the admin API of the server that this page came from.

import * as session from './session.js';

export const PULSAR = '/admin/v2';
export const REGION = '/admin/geminga/v1';
const PATIENCE_MS = 60_000;
/** As long as a lookup node waits for one. */
export const AUDIT_PATIENCE_MS = 600_000;
const MAX_PARALLEL_CALLS = 4;

const rejections = new EventTarget();

/** `status` is 0 if there was no answer. */
export class Refusal extends Error {
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }

  /** Asking again would get the same. */
  get isFinal() {
    return this.status === 501 || (this.status >= 400 && this.status < 500 && ![408, 429].includes(this.status));
  }
}

/** Tells `listener` when the credentials are no longer taken. */
export function onRejection(signal, listener) {
  rejections.addEventListener('rejected', (event) => listener(event.detail), { signal });
}

/** Without the values that are null or empty. */
export function queryString(query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== '');
  return given.length ? `?${given.map((pair) => pair.map(encodeURIComponent).join('=')).join('&')}` : '';
}

export async function send(method, path, options = {}) {
  const { query, body, signal, patienceMs = PATIENCE_MS, authorization = session.authorization() } = options;
  if (/\/\.\.?(\/|$)/.test(path))
    throw new Refusal(400, 'A browser cannot ask for the name “.” or “..”. Use the command line.');
  let reply, text;
  try {
    reply = await fetch(path + queryString(query), {
      method,
      headers: { ...(authorization && { authorization }), ...(body && { 'content-type': 'application/json' }) },
      body: body && JSON.stringify(body),
      cache: 'no-store',
      redirect: 'error',
      signal: AbortSignal.any([AbortSignal.timeout(patienceMs), signal].filter(Boolean)),
    });
    text = await reply.text();
  } catch (error) {
    if (signal?.aborted) throw error;
    const cause = error.name === 'TimeoutError' ? `gave no answer within ${patienceMs / 1000} s` : 'cannot be reached';
    throw new Refusal(
      0,
      `This server ${cause}.${method === 'GET' ? '' : ' The change may or may not have been made.'}`,
    );
  }
  const answer = text && reply.headers.get('content-type')?.includes('json') ? JSON.parse(text) : null;
  if (reply.ok) return answer;
  const refusal = new Refusal(reply.status, answer?.reason ?? `The server answered with the status ${reply.status}.`);
  if (reply.status === 401) rejections.dispatchEvent(new CustomEvent('rejected', { detail: refusal }));
  throw refusal;
}

export const get = (path, options) => send('GET', path, options);

/** What `ask` gives for each item, a few at a time: `{value}`, or `{error}` if it is refused. */
export async function askEach(items, ask) {
  const [outcomes, waiting] = [[], items.entries()];
  const work = async () => {
    for (const [at, item] of waiting) {
      try {
        outcomes[at] = { value: await ask(item) };
      } catch (error) {
        if (!(error instanceof Refusal)) throw error;
        outcomes[at] = { error };
      }
    }
  };
  await Promise.all(Array.from({ length: MAX_PARALLEL_CALLS }, work));
  return outcomes;
}
