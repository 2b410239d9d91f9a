// The tiles, charts and columns that tenants, namespaces and topics all have, from figures as `traffic` names them.

import { h } from '../core/dom.js';
import { bytes, count, rate, sum } from '../core/format.js';
import { chart } from './chart.js';
import { tiles } from './layout.js';
import { figure } from './listing.js';

const FIELDS = [
  'msgRateIn',
  'msgRateOut',
  'msgThroughputIn',
  'msgThroughputOut',
  'msgBacklog',
  'storageSize',
  'producers',
  'consumers',
];

export const total = (parts) => Object.fromEntries(FIELDS.map((field) => [field, sum(parts, (it) => it[field])]));

/** From a topic's `stats`. */
export function figuresOf(stats) {
  const subscriptions = Object.values(stats.subscriptions);
  const [msgBacklog, consumers] = [
    sum(subscriptions, (it) => it.msgBacklog),
    sum(subscriptions, (it) => it.consumers.length),
  ];
  return total([{ ...stats, msgBacklog, consumers, producers: stats.publishers.length }]);
}

/** Returns a function from samples to the elements. */
export function trafficPanel() {
  const rates = chart('Messages a second', { msgRateIn: 'In', msgRateOut: 'Out' }, rate);
  const backlog = chart('Backlog', { msgBacklog: 'Entries, of all subscriptions' }, count);
  return (samples) => {
    const now = samples.at(-1);
    return [
      tiles(
        ['Bytes in', `${bytes(now.msgThroughputIn)}/s`],
        ['Bytes out', `${bytes(now.msgThroughputOut)}/s`],
        ['Stored', bytes(now.storageSize)],
        ['Producers', count(now.producers)],
        ['Consumers', count(now.consumers)],
      ),
      h('div.pair', rates(samples), backlog(samples)),
    ];
  };
}

/** For rows that have `figures`, or lack them. */
export const TRAFFIC_COLUMNS = [
  figure('In', (row) => row.figures?.msgRateIn, rate),
  figure('Out', (row) => row.figures?.msgRateOut, rate),
  figure('Backlog', (row) => row.figures?.msgBacklog),
  figure('Stored', (row) => row.figures?.storageSize, bytes),
  figure('Producers', (row) => row.figures?.producers),
  figure('Consumers', (row) => row.figures?.consumers),
];
