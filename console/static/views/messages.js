// Finds messages by id, key or time, and opens one beside the results.

import { get } from '../core/api.js';
import { fill, h } from '../core/dom.js';
import { count, moment, plural, sentence, thousandths } from '../core/format.js';
import { Topic } from '../core/names.js';
import { heading, notice } from '../parts/layout.js';
import { empty, failure, loading } from '../parts/states.js';
import { messageDetail } from './message.js';
import { criteriaOf, searchForm } from './message-form.js';

const PAGE_MESSAGES = 25;
/** A page may be empty and have a next one. This many are asked for before the user is. */
const MAX_PAGES_AT_ONCE = 20;
const MAX_SHOWN_MESSAGES = 500;
const PREVIEW_CHARACTERS = 200;

/** How the address names a message. */
const placeOf = (message, topic) => ({
  open: message.id,
  in: message.topic === topic.name ? null : message.topic,
  batch: message.batch_index,
});

function results(page, topic, open) {
  const node = h('section.card.results', { 'aria-label': 'Results' });
  let [found, scanned, unreadable, next, isBusy, error] = [[], 0, 0, null, false, null];

  function item(message) {
    const place = placeOf(message, topic);
    const isOpen = Object.entries(place).every(
      ([name, value]) => String(value ?? '') === String(page.query[name] ?? ''),
    );
    const onclick = () => (page.note(place), draw(), open(message));
    return h(
      'li',
      h(
        'button',
        { 'aria-current': isOpen, onclick },
        h(
          'span.line',
          h('b', message.key ?? h('span.muted', 'No key')),
          h('time', moment(message.time), thousandths(message.time)),
        ),
        h('span.preview.mono', message.body?.slice(0, PREVIEW_CHARACTERS) ?? 'Not text'),
        h(
          'small.mono',
          message.id,
          message.batch_index != null && `:${message.batch_index}`,
          place.in && ` · ${Topic.parse(message.topic).local}`,
        ),
      ),
    );
  }

  function draw() {
    if (error && !found.length) return fill(node, failure(error, search));
    const more = found.length >= MAX_SHOWN_MESSAGES ? 'Show the next ones instead' : 'Search further';
    fill(
      node,
      h('header', h('h2', plural(found.length, 'message')), h('span.muted', `${count(scanned)} scanned`)),
      h('ul', found.map(item)),
      unreadable > 0 &&
        notice('warn', `${plural(unreadable, 'batch', 'batches')} could not be read`, 'A match may be among them.'),
      error && notice('bad', 'The search stopped', sentence(error.message)),
      isBusy && loading('Searching…'),
      !isBusy &&
        !found.length &&
        (next
          ? empty('Nothing so far', 'A time range makes the search shorter.')
          : empty('No message matches', 'Only messages that are still stored can be found.')),
      next && !isBusy && h('button', { onclick: search }, more),
    );
  }

  async function search() {
    [isBusy, error] = [true, null];
    if (found.length >= MAX_SHOWN_MESSAGES) found = [];
    const wanted = found.length + PAGE_MESSAGES;
    try {
      for (let pages = 0; pages < MAX_PAGES_AT_ONCE && found.length < wanted && (next || !pages); pages++) {
        draw();
        const query = { ...criteriaOf(page.query), limit: PAGE_MESSAGES, after: next };
        const answer = await get(`${topic.path}/messages`, { signal: page.signal, query });
        [found, scanned, next] = [[...found, ...answer.messages], scanned + answer.scanned, answer.next];
        unreadable += answer.unreadable;
      }
    } catch (cause) {
      if (page.signal.aborted) return;
      error = cause;
    }
    isBusy = false;
    draw();
  }

  search();
  return node;
}

export function messages(page, topic) {
  const detail = h(
    'div.stack',
    h('div.card', empty('Choose a message', 'Its body and its trace appear here.', 'messages')),
  );
  let reading = new AbortController();
  page.signal.addEventListener('abort', () => reading.abort());
  function open(message) {
    reading.abort();
    reading = new AbortController();
    detail.replaceChildren(...messageDetail({ ...page, signal: reading.signal }, topic, message));
    if (message && detail.getBoundingClientRect().top < 0) detail.scrollIntoView();
  }
  if (page.query.open) open(null);
  const isAsked = Object.values(criteriaOf(page.query)).some(Boolean);
  const idle = page.query.open
    ? detail
    : empty('Search this topic', 'By a message’s id, or by its key, a time range or both.', 'messages');
  return [searchForm(page, topic), isAsked ? h('div.split', results(page, topic, open), detail) : idle];
}

export function findMessage(page) {
  return h(
    'div.stack',
    heading('Messages', { note: 'Find a message, and see what became of it.' }),
    searchForm(page, null),
  );
}
