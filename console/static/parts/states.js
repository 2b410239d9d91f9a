// What stands in for data that is on its way, missing or refused.

import { h } from '../core/dom.js';
import { sentence } from '../core/format.js';
import { icon } from './icons.js';

const TITLES = {
  0: 'No answer',
  400: 'That cannot be asked',
  403: 'You may not see this',
  404: 'Not found',
  503: 'Not available now',
};

export const loading = (text = 'Loading…') => h('div.state', { role: 'status' }, h('div.spinner'), h('p', text));

export function empty(title, detail, symbol = 'empty') {
  return h('div.state', icon(symbol), h('b', title), detail && h('p', detail));
}

export function failure(error, retry) {
  const isForbidden = error.status === 403;
  return h(
    'div.state.failure',
    { role: 'alert' },
    icon(isForbidden ? 'lock' : 'warn'),
    h('b', TITLES[error.status] ?? 'That did not work'),
    h('p', sentence(error.message)),
    retry && h('button', { onclick: retry }, 'Try again'),
  );
}
