// A topic's segments, drawn across the bookies that hold them.

import { get } from '../core/api.js';
import { h } from '../core/dom.js';
import { ago, bytes, count, plural, sum } from '../core/format.js';
import { go } from '../core/router.js';
import { icon } from '../parts/icons.js';
import { card, field, tag } from '../parts/layout.js';
import { byName } from '../parts/listing.js';
import { live } from '../parts/live.js';
import { empty } from '../parts/states.js';

const SEGMENTS_POLL_MS = 4000;
const ZONE_COLOURS = 4;

const nameOf = (bookie) => bookie.name ?? bookie.id.slice(0, 8);

/** The bookies that these segments name, by zone and name. Each has its zone's class, and says if it is its first. */
function columnsOf(segments) {
  const named = segments
    .flatMap((it) => it.fragments)
    .flatMap((it) => it.bookies)
    .filter(Boolean);
  const zones = Map.groupBy(new Map(named.map((it) => [it.id, it])).values(), (it) => it.zone);
  return byName([...zones.keys()]).map((zone, number) =>
    zones
      .get(zone)
      .toSorted((a, b) => nameOf(a).localeCompare(nameOf(b)))
      .map((it, at) => ({ ...it, class: `zone${number % ZONE_COLOURS} ${at ? '' : 'first'}` })),
  );
}

const copy = (isUp, title) =>
  h('span.copy', { class: !isUp && 'down', role: 'img', 'aria-label': title, title }, !isUp && icon('cross'));

function fragmentCells(segment, at, bookies) {
  const fragment = segment.fragments[at];
  const [first, end] = [fragment.first_entry, segment.fragments[at + 1]?.first_entry ?? segment.entries];
  const [held, vacant] = [fragment.bookies.filter(Boolean), fragment.bookies.filter((it) => !it).length];
  const zones = new Set(held.filter((it) => it.up).map((it) => it.zone)).size;
  return [
    h('td.figure', end > first ? `${count(first)}–${count(end - 1)}` : h('span.muted', 'none')),
    bookies.map((it) =>
      h(
        'td.place',
        { class: it.class },
        held.some(({ id }) => id === it.id) && copy(it.up, `On ${nameOf(it)}${it.up ? '' : ', which is down'}`),
      ),
    ),
    h(
      'td.first',
      h('div', fragment.quorum),
      h('small', `in ${plural(zones, 'zone')}`, vacant > 0 && [', ', h('b.vacant', `${vacant} vacant`)]),
    ),
  ];
}

function rowsOf(segment, bookies) {
  const when = segment.last_time && !segment.is_open ? ` · ${ago(segment.last_time)}` : '';
  const head = h(
    'th',
    { scope: 'rowgroup', rowspan: Math.max(1, segment.fragments.length) },
    h(
      'div.row',
      h('span.mono', segment.id),
      segment.is_open && tag('open'),
      segment.ledger !== segment.id && tag(`in ledger ${segment.ledger}`),
    ),
    h('small', bytes(segment.bytes), when),
  );
  const elsewhere = segment.problem ?? 'In the object store';
  if (!segment.fragments.length)
    return h('tbody', h('tr', head, h('td.muted', { colspan: bookies.length + 2 }, elsewhere)));
  return h(
    'tbody',
    segment.fragments.map((_, at) => h('tr', at === 0 && head, fragmentCells(segment, at, bookies))),
  );
}

function drawing(segments) {
  const zones = columnsOf(segments);
  const bookies = zones.flat();
  const title = (text, spec = 'th') => h(spec, { scope: 'col', rowspan: 2 }, text);
  return h(
    'div.scroll',
    h(
      'table.segments',
      h(
        'thead',
        h(
          'tr',
          title('Segment'),
          title('Entries', 'th.figure'),
          zones.map((all) =>
            h(
              'th.place.zone-name',
              { scope: 'colgroup', colspan: all.length, class: all[0].class },
              `Zone ${all[0].zone}`,
            ),
          ),
          title('Quorum', 'th.first'),
        ),
        h(
          'tr',
          bookies.map((it) =>
            h(
              'th.place',
              { scope: 'col', class: `${it.class} ${it.up ? '' : 'down'}`, title: `Rack ${it.rack}` },
              nameOf(it),
              !it.up && h('div', 'down'),
            ),
          ),
        ),
      ),
      segments.map((it) => rowsOf(it, bookies)),
    ),
  );
}

export function segments(page, topic, partitions) {
  const [{ before }, partition] = [page.query, partitions ? (page.query.partition ?? '0') : null];
  const linkTo = (query) => topic.link(['segments'], { partition, ...query });
  const onchange = (event) => event.target.reportValidity() && go(linkTo({ partition: event.target.value }));
  const chooser =
    partitions > 0 &&
    h(
      'div.row',
      field(
        `Partition, 0 to ${partitions - 1}`,
        h('input', { type: 'number', min: 0, max: partitions - 1, required: true, value: partition, onchange }),
      ),
    );
  const load = (signal) =>
    get(`${(partitions ? topic.partition(partition) : topic).path}/segments`, { signal, query: { before } });
  function show({ total, segments: shown, next }) {
    const actions = [
      before && h('a.button', { href: linkTo({}) }, 'Newest'),
      next != null && h('a.button', { href: linkTo({ before: next }) }, 'Older'),
    ];
    const note = `${count(shown.length)} of ${count(total)}, the newest first, with ${bytes(sum(shown, (it) => it.bytes))}. A new line begins where a segment changed bookies.`;
    if (!shown.length) return card('Segments', { actions }, empty('No segments', 'The next message begins one.'));
    return card(
      'Segments',
      { note, actions },
      drawing(shown),
      h(
        'p.key',
        h('span.zone0', copy(true, 'A block'), 'The bookie is in the ensemble'),
        h('span', copy(false, 'A crossed block'), 'It is in the ensemble, and down'),
      ),
    );
  }
  return [chooser, live(page, { load, show, everyMs: SEGMENTS_POLL_MS })];
}
