// Migrations: those that run, with their progress, and those that have ended.

import { REGION, get, send } from '../core/api.js';
import { h } from '../core/dom.js';
import { ago, bytes, count, duration, plural, sentence } from '../core/format.js';
import { namespaceLink, pathOf } from '../core/names.js';
import { confirmChange } from '../parts/confirm.js';
import { icon } from '../parts/icons.js';
import { badge, card, facts, heading, notice, progress } from '../parts/layout.js';
import { figure, listing, text } from '../parts/listing.js';
import { live } from '../parts/live.js';
import { empty } from '../parts/states.js';
import { bytesPerSecond, migrationForm, rateField } from './migration-form.js';

const MIGRATION_POLL_MS = 1000;
const STAGES = { copying: 'Copy messages', switching: 'Move topics', closing: 'Hand over', left: 'Route' };
const STATES = {
  running: ['info', 'Running'],
  aborting: ['warn', 'Aborting'],
  done: ['ok', 'Done'],
  aborted: ['warn', 'Aborted'],
};

const pathTo = (kind, { scope }) => `${REGION}/${kind}/${pathOf(...scope.split('/'))}`;

const abort = (it, done) =>
  confirmChange({
    title: `Abort the migration of ${it.scope}?`,
    text: 'If no topic has moved yet, the copies are deleted. Otherwise the namespace finishes moving, and is then migrated back.',
    verb: 'Abort it',
    isDangerous: true,
    change: () => send('DELETE', pathTo('migrations', it)),
    done,
  });

const changeRate = (it, done) =>
  confirmChange({
    title: `Change the rate of ${it.scope}`,
    text: 'It must be more than its producers write.',
    fields: rateField(it.bytes_per_second),
    verb: 'Change it',
    change: ({ rate }) => send('PATCH', pathTo('migrations', it), { body: { bytes_per_second: bytesPerSecond(rate) } }),
    done,
  });

function running(it, reload) {
  const now = Object.keys(STAGES).indexOf(it.stage);
  const step = (label, at) =>
    h(
      'li',
      { class: at < now && 'past', 'aria-current': at === now ? 'step' : null },
      h('span', at < now ? icon('check') : at + 1),
      label,
    );
  const isCopying = now <= 0;
  const actions = [
    badge(...STATES[it.state]),
    h('button', { onclick: () => changeRate(it, reload) }, 'Change rate…'),
    it.state === 'running' && h('button.danger', { onclick: () => abort(it, reload) }, 'Abort…'),
  ];
  const node = card(
    `${it.scope} → ${it.to}`,
    { actions, note: `Started ${ago(it.started_ms)}.` },
    h(
      'div.stack',
      h('ol.steps', Object.values(STAGES).map(step)),
      progress(
        isCopying ? 'Bytes copied' : 'Topics moved',
        isCopying ? it.bytes_copied / Math.max(1, it.bytes) : it.topics_done / Math.max(1, it.topics),
      ),
      facts(
        ['Copied', `${bytes(it.bytes_copied)} of about ${bytes(it.bytes)}`],
        ['Topics in this stage', `${count(it.topics_done)} of ${count(it.topics)}`],
        [
          'Namespaces',
          `${count(it.namespaces_done)} of ${count(it.namespaces)}${it.namespace && it.namespace !== it.scope ? `, now ${it.namespace}` : ''}`,
        ],
        ['Rate limit', `${bytes(it.bytes_per_second)}/s`],
        ['Coordinator', it.coordinator ?? 'None yet'],
      ),
      it.problem && notice('warn', 'A step has failed, and is being tried again', sentence(it.problem)),
    ),
  );
  node.dataset.key = it.scope;
  return node;
}

export function migrations(page) {
  const head = heading('Migrations', { note: 'Move a namespace or a tenant to another cluster while it is in use.' });
  if (!page.caller.is_region)
    return h(
      'div.stack',
      head,
      empty(
        'This is one cluster’s console',
        'Migrations are in the console of the region’s lookup service.',
        'migrations',
      ),
    );
  const finalized = new Map();
  const finalize = (it) =>
    confirmChange({
      title: `Finalize ${it.scope}?`,
      text: 'This deletes what its former clusters have kept of it. Moving back would then copy everything again.',
      verb: 'Delete the old copies',
      isDangerous: true,
      change: async () => finalized.set(it.scope + it.ended_ms, await send('DELETE', pathTo('retained', it))),
      done: () => list.reload(),
    });
  function lastCell(it) {
    const deleted = finalized.get(it.scope + it.ended_ms);
    return deleted
      ? h('span.muted', `${plural(deleted.length, 'old copy', 'old copies')} deleted`)
      : h('button.link', { onclick: () => finalize(it) }, 'Finalize…');
  }
  const ended = listing({
    noun: 'migrations',
    none: empty('None has ended yet'),
    columns: [
      text(
        'Tenant or namespace',
        (it) => it.scope,
        (it) => h('a.name', { href: namespaceLink(it.scope) }, it.scope),
      ),
      text('To', (it) => it.to),
      text(
        'Outcome',
        (it) => it.state,
        (it) => badge(...STATES[it.state]),
      ),
      figure('Copied', (it) => it.bytes_copied, bytes),
      figure('Took', (it) => it.ended_ms - it.started_ms, duration),
      figure('Ended', (it) => it.ended_ms, ago),
      text('', () => '', lastCell),
    ],
  });
  const list = live(page, {
    everyMs: MIGRATION_POLL_MS,
    load: (signal) => get(`${REGION}/migrations`, { signal }),
    show: (all) => [
      h(
        'div.stack',
        all.filter((it) => !it.ended_ms).map((it) => running(it, list.reload)),
      ),
      card(
        'Ended',
        { note: 'The latest of each tenant and namespace.' },
        ended(all.filter((it) => it.ended_ms).toSorted((a, b) => b.ended_ms - a.ended_ms)),
      ),
    ],
  });
  return h('div.stack', head, migrationForm(page, list.reload), list);
}
