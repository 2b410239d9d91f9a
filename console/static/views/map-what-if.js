// What a cluster would survive: the answer of `geminga check` for the losses that the user has chosen.

import { AUDIT_PATIENCE_MS, REGION, get } from '../core/api.js';
import { h } from '../core/dom.js';
import { clock, plural, sentence } from '../core/format.js';
import { icon } from '../parts/icons.js';
import { badge, card, notice } from '../parts/layout.js';
import { listing, text } from '../parts/listing.js';
import { live } from '../parts/live.js';
import { topicLink } from './topic-frame.js';

const MAX_NAMED_NODES = 10;

function aspects(check) {
  const voters = `${check.metastore_voters_left} of ${plural(check.metastore_voters, 'voter')} left`;
  return [
    ['Messages', check.data, 'Each keeps a copy', 'Acknowledged ones could be lost'],
    ['Takeover', check.recovery, 'Every open ledger can be closed', 'Some topics could not change brokers'],
    [
      'Writes',
      check.writes,
      `${plural(check.brokers_left, 'broker')} and enough bookies`,
      check.brokers_left ? 'Too few bookies left' : 'No broker left',
    ],
    ['Metastore', check.metastore, voters, `No majority: ${voters}`],
  ].map(([name, holds, yes, no]) =>
    h(
      'li',
      { class: holds ? 'ok' : 'bad' },
      icon(holds ? 'ok' : 'bad'),
      h('div', h('b', name), h('p', holds ? yes : no)),
    ),
  );
}

function answer(page, cluster, without) {
  const column = (title, field) =>
    text(
      title,
      (it) => it[field],
      (it) => (it[field] ? badge('ok', 'Survives') : badge('bad', 'At risk')),
    );
  const topics = listing({
    noun: 'topics',
    columns: [
      text(
        'Topic at risk',
        (it) => it.topic,
        (it) => topicLink(it.topic),
      ),
      text('Quorum', (it) => it.quorum),
      column('Messages', 'data'),
      column('Takeover', 'recovery'),
      column('Writes', 'writes'),
    ],
  });
  const named = (all) =>
    all.slice(0, MAX_NAMED_NODES).join(', ') +
    (all.length > MAX_NAMED_NODES ? ` and ${all.length - MAX_NAMED_NODES} more` : '');
  return live(page, {
    everyMs: null,
    waiting: 'Auditing every ledger…',
    load: async (signal) => [
      await get(`${REGION}/check`, { signal, query: { without, cluster }, patienceMs: AUDIT_PATIENCE_MS }),
      Date.now(),
    ],
    show: ([check, time]) => [
      notice(
        check.survivable ? 'ok' : 'bad',
        check.survivable ? 'The cluster would survive' : 'The cluster would not survive',
        `Without ${plural(check.without.length, 'node')}, by an audit of ${plural(check.ledgers, 'ledger')} at ${clock(time)}.`,
        check.already_down.length > 0 && `Down already, and counted too: ${named(check.already_down)}.`,
      ),
      h('ul.aspects', aspects(check)),
      check.unwritable_policies.map((it) => notice('warn', sentence(it.reason), `Used by ${it.used_by.join(', ')}.`)),
      check.topics.length > 0 && topics(check.topics),
      check.more_topics && h('p.muted', 'More topics are at risk than are listed.'),
    ],
  });
}

/** Holds the choice, which the address has as `without.CLUSTER=zone=a,node=NAME`. */
export function whatIf(page, cluster, onChange) {
  const [key, node] = [`without.${cluster}`, h('div.what-if')];
  const losses = new Set(page.query[key]?.split(',').filter(Boolean));
  let asking = new AbortController();
  page.signal.addEventListener('abort', () => asking.abort());

  function ask() {
    asking.abort();
    asking = new AbortController();
    if (!losses.size) return node.replaceChildren();
    const names = new Intl.ListFormat('en').format([...losses].map((it) => it.replace(/^node=/, '').replace('=', ' ')));
    const actions = [
      h('button', { onclick: ask }, 'Check again'),
      h('button', { onclick: () => change(() => losses.clear()) }, 'Close'),
    ];
    const title = `What if ${names} ${losses.size > 1 ? 'fail' : 'fails'}?`;
    node.replaceChildren(card(title, { actions }, answer({ signal: asking.signal }, cluster, [...losses].join(','))));
  }

  function change(edit) {
    edit();
    page.note({ [key]: [...losses].join(',') });
    ask();
    onChange();
    if (losses.size) node.scrollIntoView({ block: 'nearest' });
  }

  ask();
  return {
    node,
    has: (loss) => losses.has(loss),
    toggle: (loss) => change(() => losses.delete(loss) || losses.add(loss)),
  };
}
