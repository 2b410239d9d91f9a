// Asks before a change, makes it, and stays open with the reason if it is refused.

import { fill, h, submitting } from '../core/dom.js';
import { sentence } from '../core/format.js';
import { notice } from './layout.js';

/** `change` gets the values of `fields`, and `done` is called once it has succeeded. */
export function confirmChange({ title, text, fields, verb, isDangerous, change, done }) {
  const outcome = h('div');
  const submit = h('button', { class: isDangerous ? 'danger' : 'primary' }, verb);
  const onsubmit = submitting(async (values) => {
    submit.disabled = true;
    try {
      await change(values);
      dialog.close();
      done();
    } catch (error) {
      fill(outcome, notice('bad', 'That did not work', sentence(error.message)));
    }
    submit.disabled = false;
  });
  const cancel = h('button', { type: 'button', onclick: () => dialog.close() }, 'Cancel');
  const dialog = h(
    'dialog',
    { 'aria-label': title, onclose: () => dialog.remove() },
    h('form.stack', { onsubmit }, h('h2', title), h('p.muted', text), fields, outcome, h('footer', cancel, submit)),
  );
  document.body.append(dialog);
  dialog.showModal();
}
