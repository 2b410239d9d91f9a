// One consumer group: its lag over time and on each partition, and its members.

import { get } from '../core/api.js';
import { h } from '../core/dom.js';
import { count } from '../core/format.js';
import { chart, record } from '../parts/chart.js';
import { card, heading, tag, tiles } from '../parts/layout.js';
import { figure, listing, text } from '../parts/listing.js';
import { live } from '../parts/live.js';
import { empty } from '../parts/states.js';
import { stateOf, streamLink, streamsPath } from './streams.js';
import { trailTo } from './topic-frame.js';

export function streamGroup(page, tenant, local, name) {
  const namespace = `${tenant}/${local}`;
  const [path, lags] = [streamsPath(namespace, 'groups', name), chart('Lag', { lag: 'Records' }, count)];
  const offsets = listing({
    noun: 'offsets',
    none: empty('No offsets yet'),
    columns: [
      text(
        'Topic',
        (it) => it.topic,
        (it) => streamLink(namespace, 'topics', it.topic),
      ),
      figure('Partition', (it) => it.partition),
      figure('Committed', (it) => it.offset),
      figure('End', (it) => it.end_offset),
      figure('Lag', (it) => it.lag),
      text('Member', (it) => it.member ?? ''),
    ],
  });
  const members = listing({
    noun: 'members',
    none: empty('No consumer is a member'),
    columns: [
      text('Member', (it) => it.id),
      text('Client', (it) => it.client_id),
      text('Instance', (it) => it.instance ?? ''),
      text('Host', (it) => it.host),
      figure('Partitions', (it) => it.partitions),
    ],
  });
  async function load(signal) {
    const group = await get(path, { signal });
    return { group, samples: record(path, { lag: group.lag }) };
  }
  const show = ({ group, samples }) => [
    tiles(
      ['State', stateOf(group)[1], null, stateOf(group)[0]],
      ['Members', count(group.member_count), group.assignor],
      ['Generation', count(group.generation)],
    ),
    lags(samples),
    card('Offsets', {}, offsets(group.offsets)),
    card('Members', {}, members(group.members)),
  ];
  return h(
    'div.stack',
    heading(name, { trail: trailTo(namespace), tags: tag('consumer group') }),
    live(page, { load, show }),
  );
}
