// One namespace: its traffic, its topics, and its stream topics and groups.

import { PULSAR, get } from '../core/api.js';
import { h } from '../core/dom.js';
import { plural } from '../core/format.js';
import { Topic, namespacePath, pathOf } from '../core/names.js';
import { link } from '../core/router.js';
import { record } from '../parts/chart.js';
import { card, heading, tag } from '../parts/layout.js';
import { byName, listing, text } from '../parts/listing.js';
import { live } from '../parts/live.js';
import { empty } from '../parts/states.js';
import { TRAFFIC_COLUMNS, trafficPanel } from '../parts/traffic.js';
import { streamsOf } from './streams.js';
import { trailTo } from './topic-frame.js';

/** The list of topics can be long, and changes less than their figures. */
const LIST_KEPT_MS = 15_000;

/** Each topic, with how many partitions of it there are; null if it is not partitioned. */
async function topicsOf(name, signal) {
  const [all, ...partitioned] = await Promise.all([
    get(`${namespacePath(name)}/topics`, { signal, query: { mode: 'ALL' } }),
    ...['persistent', 'non-persistent'].map((domain) =>
      get(`${PULSAR}/${pathOf(domain, ...name.split('/'))}/partitioned`, { signal }),
    ),
  ]);
  const partitions = new Map(partitioned.flat().map((it) => [it, 0]));
  for (const it of all) {
    const whole = Topic.parse(it).whole?.name;
    if (partitions.get(whole) != null) partitions.set(whole, partitions.get(whole) + 1);
    else partitions.set(it, null);
  }
  return byName([...partitions.keys()]).map((it) => ({ topic: Topic.parse(it), partitions: partitions.get(it) }));
}

function nameCell({ topic, partitions }) {
  return h(
    'div.row',
    h('a.name', { href: topic.link() }, topic.local),
    partitions != null && tag(plural(partitions, 'partition')),
    topic.domain !== 'persistent' && tag(topic.domain),
  );
}

export function namespace(page, tenant, local) {
  const [name, panel] = [`${tenant}/${local}`, trafficPanel()];
  const table = listing({
    noun: 'topics',
    none: empty('No topics yet', 'A producer or a consumer makes one by using it.'),
    columns: [text('Topic', (it) => it.topic.local, nameCell), ...TRAFFIC_COLUMNS],
  });
  let topics,
    listedAt = 0;
  async function load(signal) {
    const traffic = await get(`${namespacePath(name)}/traffic`, { signal });
    if (Date.now() - listedAt > LIST_KEPT_MS) [topics, listedAt] = [await topicsOf(name, signal), Date.now()];
    return {
      traffic,
      rows: topics.map((it) => ({ ...it, figures: traffic.topics[it.topic.name] })),
      samples: record(name, traffic.total),
    };
  }
  function show({ traffic, rows, samples }) {
    const note = `A topic has figures here while a broker has it loaded${traffic.isTruncated ? ', and it is among the busiest' : ''}.`;
    return [panel(samples), card('Topics', { note }, table(rows))];
  }
  const { is_superuser: isOperator, is_region: isRegion } = page.caller;
  const actions = isOperator && isRegion && h('a.button', { href: link(['migrations'], { scope: name }) }, 'Migrate…');
  return h(
    'div.stack',
    heading(local, { trail: trailTo(tenant), actions }),
    live(page, { load, show }),
    streamsOf(page, name),
  );
}
