// How safe a cluster's ledgers are, and how far repair has come: `geminga status`, repeated.

import { AUDIT_PATIENCE_MS, REGION, askEach, get, send } from '../core/api.js';
import { h } from '../core/dom.js';
import { bytes, count, duration, plural, sentence } from '../core/format.js';
import { pathOf } from '../core/names.js';
import { chart, record } from '../parts/chart.js';
import { confirmChange } from '../parts/confirm.js';
import { badge, card, clusterTabs, facts, field, heading, notice, progress, tiles } from '../parts/layout.js';
import { figure, listing, text } from '../parts/listing.js';
import { live } from '../parts/live.js';
import { empty } from '../parts/states.js';
import { topicLink } from './topic-frame.js';

/** Each is a whole audit. */
const STATUS_POLL_MS = 4000;
const MAX_FOLLOWED_BOOKIES = 8;

/** By cluster: the most under-replicated ledgers that this tab has seen since there were none. */
const peaks = new Map();

function summary(status, peak) {
  const { unavailable_ledgers: unavailable, under_replicated_ledgers: short, misplaced_ledgers: misplaced } = status;
  if (!short && !misplaced) return notice('ok', 'Every ledger has all its copies, where they belong');
  if (!short) return notice('info', `Every ledger has all its copies, and ${count(misplaced)} could be spread better`);
  const title = unavailable
    ? `Some entries of ${plural(unavailable, 'ledger')} have no copy within reach`
    : `Copies are missing from ${plural(short, 'ledger')}`;
  return notice(
    unavailable ? 'bad' : 'warn',
    title,
    `${count(peak - short)} of ${count(peak)} repaired, of the most that this tab has seen.`,
    progress('Repaired', 1 - short / peak),
  );
}

function switchRepair(cluster, isOn, done) {
  const windows = [
    ['An hour', 3_600_000],
    ['Four hours', 14_400_000],
    ['A day', 86_400_000],
    ['Until it is turned on', ''],
  ];
  confirmChange({
    title: `Turn repair ${isOn ? 'off' : 'on'} in ${cluster}?`,
    text: isOn
      ? 'Missing copies are not made again meanwhile. Auditing and decommissioning go on.'
      : 'Missing copies are made again, at the rate that is set.',
    fields:
      isOn &&
      field(
        'For',
        h(
          'select',
          { name: 'window' },
          windows.map(([label, value]) => h('option', { value }, label)),
        ),
      ),
    verb: isOn ? 'Turn off' : 'Turn on',
    isDangerous: isOn,
    change: ({ window }) =>
      send('POST', `${REGION}/autorecovery`, {
        query: { cluster },
        body: { repair: !isOn, window_ms: Number(window) || null },
      }),
    done,
  });
}

function settingsCard({ cluster, settings, nodes }, reload) {
  const workers = nodes.filter((it) => it.role === 'autorecovery');
  const state = `${settings.repair ? 'On' : 'Off'}${settings.window_left_ms ? ` for ${duration(settings.window_left_ms)} more` : ''}`;
  const actions = h(
    'button',
    { onclick: () => switchRepair(cluster, settings.repair, reload) },
    settings.repair ? 'Turn repair off…' : 'Turn repair on…',
  );
  return card(
    'Autorecovery',
    { actions },
    facts(
      ['Repair', badge(settings.repair ? 'ok' : 'warn', state)],
      ['Nodes', workers.length || badge('bad', 'None')],
      ['Auditor', workers.find((it) => it.notes.includes('auditor'))?.name ?? 'None'],
      ['Waits for an absent bookie', duration(settings.delay_ms)],
      ['Rate limit', `${bytes(settings.bytes_per_second)}/s`],
      ['Full audit every', duration(settings.audit_interval_ms)],
    ),
  );
}

function drainCard(it) {
  const note = it.ledgers_left
    ? `${plural(it.ledgers_left, 'ledger')} with ${bytes(it.bytes_left)} left.`
    : 'It holds nothing, and can be stopped.';
  return card(
    `Decommissioning ${it.name}`,
    { note },
    h(
      'div.stack',
      progress('Moved', it.ledgers_left ? 1 - it.ledgers_left / it.ledgers_at_start : 1),
      it.blocked_ledgers > 0 &&
        notice(
          'warn',
          `${plural(it.blocked_ledgers, 'ledger')} cannot move`,
          it.blockers[0] && sentence(it.blockers[0].reason),
        ),
    ),
  );
}

function audit(page, cluster) {
  const ledgers = chart('Ledgers to repair', { short: 'Under-replicated', misplaced: 'Misplaced' }, count);
  const sizes = chart('Bytes to repair', { bytes: 'Missing copies' }, bytes, { axis: bytes, base: 1024 });
  const problems = listing({
    noun: 'ledgers',
    columns: [
      text(
        'Ledger',
        (it) => it.ledger,
        (it) => h('span.mono', it.ledger),
      ),
      text(
        'Topic',
        (it) => it.topic,
        (it) => topicLink(it.topic, 'segments'),
      ),
      text('Quorum', (it) => it.quorum),
      figure('Copies', (it) => it.copies),
      text('Why it waits', (it) => sentence(it.reason)),
    ],
  });
  async function load(signal) {
    const ask = (path) => get(`${REGION}/${path}`, { signal, query: { cluster }, patienceMs: AUDIT_PATIENCE_MS });
    const status = await ask('status');
    const draining = status.nodes.filter((it) => it.notes.includes('draining')).slice(0, MAX_FOLLOWED_BOOKIES);
    const drains = await askEach(draining, (it) => ask(pathOf('bookies', it.name, 'decommission')));
    const short = status.under_replicated_ledgers;
    peaks.set(cluster, short && Math.max(short, peaks.get(cluster) ?? 0));
    const samples = record(`repair of ${cluster}`, {
      short,
      misplaced: status.misplaced_ledgers,
      bytes: status.bytes_to_repair,
    });
    return {
      status,
      samples,
      drains: drains.map(({ value, error }, at) => ({ name: draining[at].name, value, error })),
    };
  }
  const tile = (label, number, remark, tone) => [label, count(number), remark, number > 0 && tone];
  const show = ({ status, samples, drains }) => [
    summary(status, peaks.get(cluster)),
    tiles(
      ['Ledgers', count(status.ledgers), `${count(status.open_ledgers)} open`],
      tile('Under-replicated', status.under_replicated_ledgers, 'Fewer copies than their quorum', 'warn'),
      tile('Misplaced', status.misplaced_ledgers, 'Could be spread better', 'warn'),
      tile('Unavailable', status.unavailable_ledgers, 'No copy within reach', 'bad'),
    ),
    h('div.pair', ledgers(samples), sizes(samples)),
    h(
      'div.stack',
      drains.map(({ name, value, error }) =>
        value ? drainCard(value) : notice('warn', `Decommissioning ${name}`, sentence(error.message)),
      ),
    ),
    settingsCard(status, node.reload),
    status.problems.length > 0 && card('Most endangered ledgers', {}, problems(status.problems)),
    status.unsafe_policies.map((it) =>
      notice(
        'warn',
        `The quorum ${it.quorum} cannot survive the loss of a ${status.fault_domain}`,
        sentence(it.reason),
        `Used by ${it.used_by.join(', ')}.`,
      ),
    ),
  ];
  const node = live(page, { load, show, everyMs: STATUS_POLL_MS, waiting: 'Auditing every ledger…' });
  return node;
}

export function repair(page) {
  const { clusters, is_region: isRegion } = page.caller;
  const cluster = (isRegion && page.query.cluster) || clusters[0];
  return h(
    'div.stack',
    heading('Repair', { note: 'Every ledger’s copies are counted again while this page is open.' }),
    clusterTabs(page, 'repair', cluster),
    cluster ? audit(page, cluster) : empty('The region has no cluster yet'),
  );
}
