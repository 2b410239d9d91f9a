// One message: its properties and body, and its trace.

import { get } from '../core/api.js';
import { h } from '../core/dom.js';
import { bytes, moment, thousandths } from '../core/format.js';
import { Topic } from '../core/names.js';
import { card, facts } from '../parts/layout.js';
import { live } from '../parts/live.js';
import { empty, failure } from '../parts/states.js';
import { trace } from './trace.js';

const MAX_DUMPED_BYTES = 4096;
/** When a batch is searched for one of its messages. */
const [PAGE_MESSAGES, MAX_BATCH_PAGES] = [1000, 100];

/** Sixteen bytes a line, in hexadecimal and as characters. */
function dump(raw) {
  const hex = (number, digits) => number.toString(16).padStart(digits, '0');
  const line = (text, at) =>
    `${hex(at * 16, 4)}  ${[...text]
      .map((it) => hex(it.charCodeAt(0), 2))
      .join(' ')
      .padEnd(47)}  ${text.replace(/[^ -~]/g, '.')}`;
  return (raw.match(/.{1,16}/gs) ?? []).map(line).join('\n');
}

function content(message) {
  const raw = message.body == null ? atob(message.body_base64 ?? '') : null;
  const isCut = message.is_truncated || raw?.length > MAX_DUMPED_BYTES;
  const properties = Object.entries(message.properties ?? {});
  return [
    facts(
      ['Key', message.key],
      ['Producer', message.producer],
      ['Published', moment(message.publish_time) + thousandths(message.publish_time)],
      ['Size', bytes(message.size)],
      ['Place in its batch', message.batch_index],
    ),
    properties.length > 0 &&
      h(
        'div.row',
        { role: 'list', 'aria-label': 'Properties' },
        properties.map(([name, value]) => h('span.tag.property', { role: 'listitem' }, h('b', name), value)),
      ),
    h(
      'pre.body',
      { tabindex: 0, class: raw != null && 'dump', 'aria-label': 'Body' },
      (message.body ?? dump(raw.slice(0, MAX_DUMPED_BYTES))) ||
        h('span.muted', message.size ? 'The body cannot be shown.' : 'The body is empty.'),
    ),
    message.opaque && h('small', `It is shown as it is stored: ${message.opaque}.`),
    isCut && h('small', 'It is long, and only its start is shown.'),
  ];
}

async function fetchMessage(topic, id, batch, signal) {
  for (let pages = 0, after; pages < MAX_BATCH_PAGES; pages++) {
    const answer = await get(`${topic.path}/messages`, {
      signal,
      query: { id, after, limit: batch == null ? 1 : PAGE_MESSAGES },
    });
    const found = answer.messages.find((it) => batch == null || String(it.batch_index) === String(batch));
    if (found || !(after = answer.next)) return found;
  }
}

/** Of the message that the address names, which is fetched unless it is given. Its trace may outlast it. */
export function messageDetail(page, searched, given) {
  const { open: id, in: partition, batch } = page.query;
  let topic;
  try {
    topic = partition ? Topic.parse(partition) : searched;
  } catch (error) {
    return [failure(error)];
  }
  const show = (message) => (message ? content(message) : empty('It is no longer stored'));
  const body = live(page, { everyMs: null, load: (signal) => given ?? fetchMessage(topic, id, batch, signal), show });
  return [card(`Message ${id}`, { note: partition && topic.local }, body), card('Trace', {}, trace(page, topic, id))];
}
