// A topic's overview: its traffic, subscriptions, links, producers and partitions.

import { h } from '../core/dom.js';
import { address, ago, bytes, rate, sentence } from '../core/format.js';
import { Topic } from '../core/names.js';
import { record } from '../parts/chart.js';
import { badge, card, notice } from '../parts/layout.js';
import { byName, figure, listing, text } from '../parts/listing.js';
import { live } from '../parts/live.js';
import { empty } from '../parts/states.js';
import { TRAFFIC_COLUMNS, figuresOf, trafficPanel } from '../parts/traffic.js';
import { statsOf } from './topic-frame.js';

/** A first guess from the stats. The subscription's own view asks the broker why. */
function stateOf(it) {
  if (!it.msgBacklog) return ['ok', 'Caught up'];
  if (!it.consumers.length) return ['warn', 'No consumer'];
  if (it.blockedSubscriptionOnUnackedMsgs || it.dispatchPausedBy) return ['warn', 'Paused'];
  if (!it.msgBacklogNoDelayed) return ['info', 'Delayed'];
  return it.messageAckRate > 0 ? ['ok', 'Moving'] : ['warn', 'No recent acks'];
}

function linkStateOf(it) {
  if (it.problem) return ['bad', 'Waiting'];
  return it.replicationBacklog ? ['info', 'Sending'] : ['ok', 'Caught up'];
}

export function topicOverview(page, topic, partitions) {
  const panel = trafficPanel();
  const subscriptions = listing({
    noun: 'subscriptions',
    none: empty('No subscriptions', 'Without one, messages are kept only as long as retention says.'),
    columns: [
      text(
        'Subscription',
        (it) => it.name,
        (it) => h('a.name', { href: topic.link(['subscriptions', it.name]) }, it.name),
      ),
      text(
        'State',
        (it) => stateOf(it)[1],
        (it) => badge(...stateOf(it)),
      ),
      text('Type', (it) => it.type),
      figure('Out', (it) => it.msgRateOut, rate),
      figure('Backlog', (it) => it.msgBacklog),
      figure('Unacked', (it) => it.unackedMessages),
      figure('Consumers', (it) => it.consumers.length),
      figure('Last ack', (it) => it.lastAckedTimestamp || null, ago),
    ],
  });
  const producers = listing({
    noun: 'producers',
    none: empty('No producer is connected'),
    columns: [
      text('Producer', (it) => it.producerName),
      text('Address', (it) => address(it.address)),
      text('Client', (it) => it.clientVersion),
      figure('In', (it) => it.msgRateIn, rate),
      figure('Mean size', (it) => it.averageMsgSize, bytes),
    ],
  });
  const parts = listing({
    noun: 'partitions',
    columns: [
      text(
        'Partition',
        (it) => it.topic.local,
        (it) => h('a.name', { href: it.topic.link() }, it.topic.local),
      ),
      text('Broker', (it) => it.owner),
      ...TRAFFIC_COLUMNS,
    ],
  });
  const links = listing({
    noun: 'regions',
    columns: [
      text('Region', (it) => it.name),
      text(
        'State',
        (it) => linkStateOf(it)[1],
        (it) => badge(...linkStateOf(it)),
      ),
      figure('Not yet there', (it) => it.replicationBacklog),
      figure('Size', (it) => it.replicationBacklogBytes, bytes),
      figure('Lag in seconds', (it) => it.replicationDelayInSeconds),
      figure('Out', (it) => it.msgRateOut, rate),
      figure('In', (it) => it.msgRateIn, rate),
    ],
  });
  const linksOf = (stats) => byName(Object.keys(stats.replication)).map((name) => ({ ...stats.replication[name], name }));
  const partition = (name, stats) => ({
    topic: Topic.parse(name),
    owner: stats.ownerBroker,
    figures: figuresOf(stats),
  });

  async function load(signal) {
    const stats = await statsOf(topic, partitions, signal);
    return { stats, samples: record(topic.name, figuresOf(stats)) };
  }
  const show = ({ stats, samples }) => [
    stats.writesBlockedBy && notice('bad', 'Writes are waiting', sentence(stats.writesBlockedBy)),
    stats.placementWarning && notice('warn', 'Its quorum is not safe', sentence(stats.placementWarning)),
    ...linksOf(stats).map((it) => it.problem && notice('bad', `Replication to ${it.name} waits`, sentence(it.problem))),
    panel(samples),
    linksOf(stats).length > 0 && card('Other regions', {}, links(linksOf(stats))),
    card(
      'Subscriptions',
      {},
      subscriptions(byName(Object.keys(stats.subscriptions)).map((name) => ({ ...stats.subscriptions[name], name }))),
    ),
    partitions > 0 &&
      card(
        'Partitions',
        {},
        parts(byName(Object.keys(stats.partitions)).map((name) => partition(name, stats.partitions[name]))),
      ),
    card(
      'Producers',
      { note: stats.ownerBroker && `Served by the broker at ${stats.ownerBroker}.` },
      producers(stats.publishers),
    ),
  ];
  return [live(page, { load, show })];
}
