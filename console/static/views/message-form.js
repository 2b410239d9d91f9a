// The form of a message search. What it asks goes into the address, so a search can be linked to.

import { fill, h, submitting } from '../core/dom.js';
import { moment } from '../core/format.js';
import { Topic } from '../core/names.js';
import { go } from '../core/router.js';
import { field, notice } from '../parts/layout.js';

const RECENT_MINUTES = { 'Last 5 minutes': 5, 'Last hour': 60, 'Last day': 1440 };

export const criteriaOf = ({ id, key, from, to }) => ({ id, key, from, to });

const localTime = (ms) => (Number(ms) > 0 ? moment(Number(ms)).replace(' ', 'T') : '');

function read({ id, key, from, to }) {
  if (id.trim()) {
    // Clients print an id as (ledger,entry,partition,batch) or with colons.
    const [, ledger, entry] = /^\(?(\d+)[:,] ?(\d+)([:,] ?-?\d+){0,2}\)?$/.exec(id.trim()) ?? [];
    if (!ledger) throw new Error('Write a message’s id as LEDGER:ENTRY, such as 4097:12.');
    if (key || from || to) throw new Error('Search by an id alone, or by a key and times.');
    return { id: `${ledger}:${entry}` };
  }
  // The last second is included whole.
  const [first, last] = [from && Date.parse(from), to && Date.parse(to) + 999];
  if (from && to && first > last) throw new Error('The time range ends before it begins.');
  return { key, from: first || (key ? null : '0'), to: last };
}

/** Without a topic, it asks for one. */
export function searchForm({ query }, topic) {
  const outcome = h('div');
  const input = (name, placeholder, more) =>
    h('input', { name, placeholder, value: query[name], autocomplete: 'off', spellcheck: 'false', ...more });
  const time = (name) => h('input', { name, type: 'datetime-local', step: 1, value: localTime(query[name]) });
  const onsubmit = submitting((values) => {
    try {
      go((topic ?? Topic.parse(values.topic.trim())).link(['messages'], read(values)));
    } catch (error) {
      fill(outcome, notice('bad', error.message));
    }
  });
  const recent = ([label, minutes]) =>
    h(
      'button.link',
      {
        type: 'button',
        onclick({ target: { form } }) {
          const { id, from, to } = Object.fromEntries([...form.querySelectorAll('input')].map((it) => [it.name, it]));
          [id.value, from.value, to.value] = ['', localTime(Date.now() - minutes * 60_000), ''];
          form.requestSubmit();
        },
      },
      label,
    );
  return h(
    'form.card.stack',
    { role: 'search', onsubmit },
    !topic && field('Topic', input('topic', 'tenant/namespace/topic', { required: true })),
    h(
      'div.fields',
      field('Key', input('key', 'Any')),
      field('From', time('from')),
      field('To', time('to')),
      field('Or an id', input('id', 'LEDGER:ENTRY')),
      h('button.primary', 'Search'),
    ),
    h('div.row.recent', Object.entries(RECENT_MINUTES).map(recent)),
    outcome,
  );
}
