// One subscription: whether it moves and why not, its rates and backlog, and its consumers.

import { Refusal, get } from '../core/api.js';
import { h } from '../core/dom.js';
import { address, ago, bytes, count, plural, rate, sentence } from '../core/format.js';
import { Topic } from '../core/names.js';
import { chart, record } from '../parts/chart.js';
import { badge, card, heading, notice, tag, tiles } from '../parts/layout.js';
import { figure, listing, text } from '../parts/listing.js';
import { live, prepared } from '../parts/live.js';
import { empty } from '../parts/states.js';
import { partitionsOf, statsOf, trailTo } from './topic-frame.js';

const WHY_POLL_MS = 4000;
const MAX_EXPLAINED_PARTITIONS = 5;

function firstHole({ topic, first_hole: hole }) {
  const href = Topic.parse(topic).link(['messages'], { id: hole.message_id, open: hole.message_id });
  const holder = hole.holder ? [', held by ', h('b', hole.holder.consumer), ` at ${address(hole.holder.address)}`] : [];
  return [
    'First unacknowledged message: ',
    h('a.mono', { href }, hole.message_id),
    ` (${hole.state.replaceAll('_', ' ')})`,
    holder,
    '.',
  ];
}

/** From `geminga subscriptions why`, which has an item for each partition. */
function explain({ subscriptions: all }) {
  const stuck = all.filter((it) => it.backlog > 0 && !it.is_moving);
  if (all.every((it) => !it.backlog)) return notice('ok', 'Caught up', 'Every message has been acknowledged.');
  const told = stuck.length ? stuck : all.filter((it) => it.backlog > 0 && it.reasons.length);
  if (!told.length) return notice('ok', 'Moving', 'Its consumers are acknowledging messages.');
  const [tone, title] = stuck.length ? ['warn', 'Not moving'] : ['info', 'Moving'];
  const shown = told.toSorted((a, b) => b.backlog - a.backlog).slice(0, MAX_EXPLAINED_PARTITIONS);
  return [
    shown.map((it) =>
      notice(
        tone,
        all.length > 1 ? `${title} on ${Topic.parse(it.topic).local}` : title,
        ...it.reasons.map((reason) => sentence(reason.text)),
        it.first_hole && firstHole(it),
      ),
    ),
    told.length > shown.length &&
      h('p.muted', `And ${plural(told.length - shown.length, 'more partition')}, with less backlog.`),
  ];
}

function figures(page, topic, partitions, name) {
  const rates = chart('Messages a second', { out: 'Delivered', acked: 'Acknowledged', again: 'Redelivered' }, rate);
  const backlog = chart('Backlog', { backlog: 'Entries', unacked: 'Unacknowledged messages' }, count);
  const consumers = listing({
    noun: 'consumers',
    none: empty('No consumer is connected'),
    columns: [
      text(
        'Consumer',
        (it) => it.consumerName,
        (it) => h('div.row', it.consumerName, it.blockedConsumerOnUnackedMsgs && badge('warn', 'Blocked')),
      ),
      text('Address', (it) => address(it.address)),
      text('Client', (it) => it.clientVersion),
      figure('Out', (it) => it.msgRateOut, rate),
      figure('Unacked', (it) => it.unackedMessages),
      figure('Permits', (it) => it.availablePermits),
      figure('Last ack', (it) => it.lastAckedTimestamp || null, ago),
    ],
  });
  async function load(signal) {
    const { subscriptions } = await statsOf(topic, partitions, signal, {
      perPartition: false,
      excludePublishers: true,
    });
    if (!Object.hasOwn(subscriptions, name)) throw new Refusal(404, `The topic has no subscription “${name}”.`);
    const it = subscriptions[name];
    const sample = {
      out: it.msgRateOut,
      acked: it.messageAckRate,
      again: it.msgRateRedeliver,
      backlog: it.msgBacklog,
      unacked: it.unackedMessages,
    };
    return { it, samples: record(topic.subscriptionPath(name), sample) };
  }
  const show = ({ it, samples }) => [
    tiles(
      ['Type', it.type || '–'],
      ['Backlog size', bytes(it.backlogSize)],
      ['Delayed', count(it.msgDelayed)],
      ['Ack holes', count(it.nonContiguousDeletedMessagesRanges)],
      ['Last ack', ago(it.lastAckedTimestamp)],
    ),
    h('div.pair', rates(samples), backlog(samples)),
    card('Consumers', {}, consumers(it.consumers)),
  ];
  return live(page, { load, show });
}

export function subscription(page, domain, tenant, namespace, local, name) {
  const topic = new Topic(domain, tenant, namespace, local);
  const why = () =>
    live(page, {
      everyMs: WHY_POLL_MS,
      load: (signal) => get(`${topic.subscriptionPath(name)}/why`, { signal }),
      show: explain,
    });
  return h(
    'div.stack',
    heading(name, { trail: [...trailTo(topic.namespace), [local, topic.link()]], tags: tag('subscription') }),
    prepared(
      page,
      (signal) => partitionsOf(topic, signal),
      (partitions) => [domain === 'persistent' && why(), figures(page, topic, partitions, name)],
    ),
  );
}
