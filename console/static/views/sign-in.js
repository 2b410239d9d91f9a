// Asks for a token or a password, and keeps it once the server has taken it.

import { REGION, get } from '../core/api.js';
import { fill, h, submitting } from '../core/dom.js';
import { sentence } from '../core/format.js';
import * as session from '../core/session.js';
import { field, notice } from '../parts/layout.js';

const input = (name, type, autocomplete) =>
  h('input', { name, type, autocomplete, required: true, maxlength: 16_384, spellcheck: 'false' });

const FIELDS = {
  token: () => [field('Token', input('token', 'password', 'off'))],
  password: () => [
    field('User', input('user', 'text', 'username')),
    field('Password', input('password', 'password', 'current-password')),
  ],
};

/** `reason` says why earlier credentials no longer count. */
export function signIn(reason, enter) {
  document.title = 'Sign in · Geminga';
  const fields = h('div.stack', FIELDS.token());
  const outcome = h('div', reason && notice('warn', 'Sign in again', sentence(reason)));
  const submit = h('button.primary', 'Sign in');
  const choice = (kind, label) =>
    h(
      'label',
      h('input', {
        type: 'radio',
        name: 'kind',
        value: kind,
        checked: kind === 'token',
        onchange: () => fields.replaceChildren(...FIELDS[kind]()),
      }),
      label,
    );
  const onsubmit = submitting(async ({ kind, token, user, password }) => {
    submit.disabled = true;
    try {
      const authorization = kind === 'token' ? session.bearer(token) : session.basic(user, password);
      const caller = await get(`${REGION}/caller`, { authorization });
      session.keep(authorization);
      enter(caller);
    } catch (error) {
      fill(outcome, notice('bad', 'Not signed in', sentence(error.message)));
    }
    submit.disabled = false;
  });
  return h(
    'main.alone',
    h(
      'form.card.stack.sign-in',
      { method: 'post', onsubmit },
      h('img', { src: 'logo.svg', alt: '' }),
      h('h1', 'Sign in to Geminga'),
      h(
        'div.choice',
        { role: 'radiogroup', 'aria-label': 'Credentials' },
        choice('token', 'With a token'),
        choice('password', 'With a password'),
      ),
      fields,
      !isSecureContext && notice('warn', 'This connection has no TLS', 'Others on the network can read what you send.'),
      outcome,
      submit,
      h('small', 'Your credentials are kept only in this tab.'),
    ),
  );
}
