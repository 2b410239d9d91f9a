// Finds out who the user is, and then shows the view that the address names.

import { REGION, get, onRejection } from './core/api.js';
import { h } from './core/dom.js';
import { follow } from './core/router.js';
import * as session from './core/session.js';
import { failure, loading } from './parts/states.js';
import { shell } from './shell.js';
import { VIEWS } from './views/index.js';
import { signIn } from './views/sign-in.js';

let running = new AbortController();

/** Ends whatever is shown, with its requests. */
function restart() {
  running.abort();
  running = new AbortController();
  document.querySelector('dialog')?.close();
  return running.signal;
}

function askForCredentials(reason) {
  restart();
  session.forget();
  document.body.replaceChildren(signIn(reason, enter));
  document.querySelector('input:not([type=radio])').focus();
}

function enter(caller) {
  const signal = restart();
  const frame = shell(caller, {
    signal,
    signIn: () => askForCredentials(),
    signOut: () => (session.forget(), start()),
  });
  document.body.replaceChildren(frame.node);
  onRejection(signal, (error) => askForCredentials(error.message));
  follow(VIEWS, { caller, signal, show: frame.show });
}

async function start() {
  const signal = restart();
  document.body.replaceChildren(h('main.alone', loading()));
  try {
    enter(await get(`${REGION}/caller`, { signal }));
  } catch (error) {
    if (error.status === 401) askForCredentials(session.authorization() && error.message);
    else if (!signal.aborted) document.body.replaceChildren(h('main.alone', failure(error, start)));
  }
}

start();
