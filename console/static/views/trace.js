// A message's trace as a timeline: a lane for each subscription, and then every event in order.

import { get, send } from '../core/api.js';
import { h } from '../core/dom.js';
import { address, clock, duration, plural, thousandths } from '../core/format.js';
import { namespacePath, pathOf } from '../core/names.js';
import { confirmChange } from '../parts/confirm.js';
import { icon } from '../parts/icons.js';
import { notice, tag } from '../parts/layout.js';
import { live } from '../parts/live.js';
import { empty } from '../parts/states.js';

const TRACE_POLL_MS = 3000;
/** At first, and more each time that the user asks. */
const PAGE_EVENTS = 100;
const MAX_LANES = 12;
/** Of a lane's length. Marks that would hide each other are moved so far apart. */
const MARK_PERCENT = 5;

/** Each kind's words, icon and tone. */
const KINDS = {
  produced: ['Produced', 'send', 'info'],
  stored: ['Stored', 'bookie', 'info'],
  delivered: ['Delivered', 'arrow', 'info'],
  redelivery_requested: ['Redelivery requested', 'again', 'warn'],
  acknowledged: ['Acknowledged', 'check', 'ok'],
  partly_acknowledged: ['Partly acknowledged', 'check', 'info'],
  consumer_left: ['Its consumer left', 'leave', 'warn'],
  interrupted: ['Its broker died', 'bolt', 'warn'],
  rewound: ['Rewound', 'again', 'plain'],
  subscription_deleted: ['Subscription deleted', 'cross', 'plain'],
  expired: ['Expired', 'clock', 'bad'],
  filtered: ['Filtered out', 'filter', 'plain'],
  skipped: ['Skipped', 'skip', 'plain'],
};
const kindOf = (event) => KINDS[event.kind] ?? [event.kind, 'info', 'plain'];
const mark = (event, more) => h('span.mark', { class: kindOf(event)[2], ...more }, icon(kindOf(event)[1]));

function spread(places) {
  const [gap, spaced] = [Math.min(MARK_PERCENT, 100 / places.length), []];
  places.forEach((it, at) => spaced.push(Math.max(it, at ? spaced[at - 1] + gap : 0)));
  return spaced.map((it, at) => Math.min(it, 100 - gap * (places.length - 1 - at)));
}

function lanes(events) {
  const [start, end] = [events[0].time, events.reduce((last, it) => Math.max(last, it.time), 0)];
  function lane([name, own]) {
    const places = spread(own.map((it) => (100 * (it.time - start)) / Math.max(1, end - start)));
    const title = (it) => `${kindOf(it)[0]} after ${duration(it.time - start)}`;
    const marks = own.map((it, at) => mark(it, { style: { left: `${places[at]}%` }, title: title(it) }));
    const span = h('i', { style: { left: `${places[0]}%`, right: `${100 - places.at(-1)}%` } });
    return h('div.lane', h('span.name', name ?? 'Topic'), h('div.track', span, marks));
  }
  const all = [...Map.groupBy(events, (it) => it.subscription ?? null)];
  return h(
    'div.lanes',
    { 'aria-hidden': true },
    all.slice(0, MAX_LANES).map(lane),
    h(
      'div.lane',
      h('span', all.length > MAX_LANES && `and ${all.length - MAX_LANES} more`),
      h('div.scale', h('span', '0'), h('span', duration(end - start))),
    ),
  );
}

function item(event, start, topic) {
  const who = event.producer ?? event.consumer;
  const detail = [
    who && `${{ delivered: 'to ', consumer_left: '' }[event.kind] ?? 'by '}${who}`,
    event.address && `at ${address(event.address)}`,
    event.role && `as ${event.role}`,
    event.duration_ms != null && `in ${duration(event.duration_ms)}`,
    event.remaining != null && `with ${plural(event.remaining, 'message')} of its batch left`,
    event.kind === 'interrupted' && 'Events of its last moments may be missing.',
  ];
  return h(
    'li',
    mark(event),
    h(
      'div',
      h(
        'div.row',
        h('b', kindOf(event)[0]),
        event.subscription != null &&
          h('a.tag', { href: topic.link(['subscriptions', event.subscription]) }, event.subscription),
        event.attempt > 1 && tag(`attempt ${event.attempt}`),
      ),
      h('p.muted', detail.filter(Boolean).join(' ')),
      event.bookies?.length > 0 &&
        h(
          'div.row',
          event.bookies.map((it) => h('span.tag.property', h('b', `zone ${it.zone}`), it.name || it.id)),
        ),
    ),
    h(
      'time',
      h('b', `+${duration(Math.max(0, event.time - start))}`),
      h('small', clock(event.time), thousandths(event.time)),
    ),
  );
}

function offNotice({ caller }, topic, done) {
  const path = `${namespacePath(topic.namespace)}/messageTrace`;
  const turnOn = () =>
    confirmChange({
      title: `Trace the messages of ${topic.namespace}?`,
      text: 'From now on, what happens to each of its messages is recorded. That takes some throughput and storage.',
      verb: 'Turn on',
      change: async () => send('POST', path, { body: { ...(await get(path)), enabled: true } }),
      done,
    });
  return notice(
    'info',
    'Tracing is off in this namespace',
    caller.is_superuser ? h('button', { onclick: turnOn }, 'Turn tracing on…') : 'A superuser can turn it on.',
  );
}

export function trace(page, topic, id) {
  let limit = PAGE_EVENTS;
  const [ledger, entry] = id.split(':');
  const showMore = () => ((limit += PAGE_EVENTS), node.redraw());
  const node = live(page, {
    everyMs: TRACE_POLL_MS,
    load: (signal) => get(`${topic.path}/${pathOf('ledger', ledger, 'entry', entry ?? '')}/trace`, { signal }),
    show: ({ is_on: isOn, is_truncated: isCut, dropped, events }) => [
      !isOn && offNotice(page, topic, () => node.reload()),
      dropped > 0 &&
        notice('warn', `${plural(dropped, 'event')} could not be recorded`, 'Some may have been this message’s.'),
      isCut && notice('warn', 'This trace is too long to be shown whole'),
      events.length > 0 && lanes(events.slice(0, limit)),
      events.length > 0 &&
        h(
          'ol.timeline',
          { 'aria-label': 'Events' },
          events.slice(0, limit).map((it) => item(it, events[0].time, topic)),
        ),
      events.length > limit && h('button', { onclick: showMore }, `Show more of the ${plural(events.length, 'event')}`),
      isOn &&
        !events.length &&
        empty('No events', 'Tracing was off when it was sent, or its events have passed their retention.'),
    ],
  });
  return node;
}
