// Stream topics: those of a namespace with its groups, and one topic.

import { PULSAR, REGION, get } from '../core/api.js';
import { h } from '../core/dom.js';
import { ago, bytes, count, rate, sentence, sum } from '../core/format.js';
import { pathOf } from '../core/names.js';
import { link } from '../core/router.js';
import { chart, record } from '../parts/chart.js';
import { badge, card, facts, heading, notice, tag, tiles } from '../parts/layout.js';
import { figure, listing, text } from '../parts/listing.js';
import { live } from '../parts/live.js';
import { empty } from '../parts/states.js';
import { trailTo } from './topic-frame.js';

/** For what costs a read of every group, or changes seldom. */
const SLOW_POLL_MS = 5000;
const GROUP_STATES = {
  Stable: ['ok', 'Stable'],
  Empty: ['info', 'No members'],
};

export const streamsPath = (namespace, ...rest) => `${REGION}/streams/${pathOf(...namespace.split('/'), ...rest)}`;
export const streamLink = (namespace, kind, name) =>
  h('a.name', { href: link(['streams', ...namespace.split('/'), kind, name]) }, name);
export const stateOf = (group) => GROUP_STATES[group.state] ?? ['warn', 'Rebalancing'];

/** Makes a refusal with one of these statuses count as no data. */
const unless = (statuses) => (error) => {
  if (!statuses.includes(error.status)) throw error;
  return null;
};

function groupListing(namespace) {
  return listing({
    noun: 'groups',
    none: empty('No groups', 'A group is listed once it has committed an offset here.'),
    columns: [
      text(
        'Group',
        (it) => it.name,
        (it) => streamLink(namespace, 'groups', it.name),
      ),
      text(
        'State',
        (it) => stateOf(it)[1],
        (it) => badge(...stateOf(it)),
      ),
      figure('Members', (it) => it.member_count),
      figure('Lag', (it) => it.lag),
    ],
  });
}

/** For a namespace's view. It is empty where there are none, or the cluster has no object store. */
export function streamsOf(page, namespace) {
  const groupTable = groupListing(namespace);
  const topicTable = listing({
    noun: 'stream topics',
    columns: [
      text(
        'Stream topic',
        (it) => it.name,
        (it) => streamLink(namespace, 'topics', it.name),
      ),
      text('WAL', (it) => it.wal),
      figure('Partitions', (it) => it.partitions),
      figure('Records', (it) => it.records),
      figure('Size', (it) => it.bytes, bytes),
    ],
  });
  let hasStore = true;
  async function load(signal) {
    const both = () => Promise.all(['topics', 'groups'].map((it) => get(streamsPath(namespace, it), { signal })));
    const lists = hasStore && (await both().catch(unless([403, 404, 412, 501])));
    hasStore = Boolean(lists);
    return lists || [[], []];
  }
  const show = ([topics, groups]) => [
    topics.length > 0 && card('Stream topics', { note: 'Kafka’s clients use these.' }, topicTable(topics)),
    groups.length > 0 && card('Consumer groups', {}, groupTable(groups)),
  ];
  return live(page, { load, show, everyMs: SLOW_POLL_MS });
}

function tableOf(page, namespace, name) {
  const path = `${PULSAR}/${pathOf('persistent', ...namespace.split('/'), name)}/table`;
  const show = (table) =>
    table &&
    card(
      'Table',
      {},
      table.error && notice('bad', 'It is not being kept up', sentence(table.error)),
      facts(
        ['Formats', table.formats.join(', ')],
        ['Rows', count(table.rows)],
        ['Files', `${count(table.files)}, of ${bytes(table.bytes)}`],
        ['Last commit', ago(table.committed_ms)],
        ['Iceberg metadata', table.iceberg_metadata],
        ['Delta location', table.delta_location],
      ),
    );
  return live(page, { load: (signal) => get(path, { signal }).catch(unless([403, 404])), show, everyMs: SLOW_POLL_MS });
}

export function streamTopic(page, tenant, local, name) {
  const namespace = `${tenant}/${local}`;
  const [path, groupTable] = [streamsPath(namespace, 'topics', name), groupListing(namespace)];
  const rates = chart('Records a second', { rate: 'In' }, rate);
  const sizes = chart('Size', { bytes: 'As they were sent' }, bytes, { axis: bytes, base: 1024 });
  const partitions = listing({
    noun: 'partitions',
    columns: [
      text('Partition', (it) => it.partition),
      figure('Start', (it) => it.start_offset),
      figure('End', (it) => it.end_offset),
      figure('In the WAL', (it) => it.wal_records),
      figure('Size', (it) => it.bytes, bytes),
      figure('Last record', (it) => it.last_stored_ms, ago),
    ],
  });
  const settings = listing({
    noun: 'settings',
    columns: [
      text('Setting', (it) => it.name),
      text(
        'Value',
        (it) => it.value,
        (it) => h('div.row', it.value, it.is_default && tag('default')),
      ),
      text('Meaning', (it) => it.about),
    ],
  });
  let last;
  async function load(signal) {
    const topic = await get(path, { signal });
    const now = { ends: sum(topic.offsets, (it) => it.end_offset), time: performance.now() };
    const perSecond = last ? (1000 * Math.max(0, now.ends - last.ends)) / (now.time - last.time) : 0;
    last = now;
    return { topic, samples: record(path, { rate: perSecond, bytes: topic.bytes }) };
  }
  const show = ({ topic, samples }) => [
    tiles(
      ['Partitions', count(topic.partitions)],
      ['Records', count(topic.records)],
      ['Size', bytes(topic.bytes)],
      ['WAL', topic.wal, `${count(topic.wal_records)} records are not compacted`],
    ),
    h('div.pair', rates(samples), sizes(samples)),
    card('Partitions', {}, partitions(topic.offsets)),
    card('Settings', {}, settings(Object.entries(topic.settings).map(([key, it]) => ({ ...it, name: key })))),
  ];
  return h(
    'div.stack',
    heading(name, { trail: trailTo(namespace), tags: tag('stream topic') }),
    live(page, { load, show }),
    live(page, {
      load: (signal) => get(`${path}/groups`, { signal }).catch(unless([403, 404])),
      show: (groups) => groups && card('Consumer groups', {}, groupTable(groups)),
      everyMs: SLOW_POLL_MS,
    }),
    tableOf(page, namespace, name),
  );
}
