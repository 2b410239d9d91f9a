// A table that can be filtered, sorted and paged, and keeps those choices as its rows change.

import { fill, h } from '../core/dom.js';
import { count } from '../core/format.js';
import { empty } from './states.js';

const PAGE_ROWS = 25;
const order = new Intl.Collator('en', { numeric: true });

/** A column of figures, which is sorted by them. A row may lack its figure. */
export function figure(title, value, format = count) {
  return {
    title,
    value,
    isFigure: true,
    cell: (row) => (value(row) == null ? h('span.muted', '–') : format(value(row))),
  };
}

export function text(title, value, cell = value) {
  return { title, value, cell };
}

/**
 * Returns a function from rows to the element. The filter looks at every column of text.
 * `onPage` is told which rows are in sight when the user changes that.
 */
export function listing({ noun, columns, none = empty(`No ${noun}`), onPage }) {
  const state = { rows: [], filter: '', page: 0, by: null, isDescending: false };

  const change = (changes) => (event) => {
    Object.assign(state, changes(event));
    fill(event.target.closest('.listing'), content());
    onPage?.();
  };
  const sortBy = (by) =>
    change(() => ({ by, page: 0, isDescending: by === state.by ? !state.isDescending : by.isFigure }));

  function matching() {
    const [wanted, { by }] = [state.filter.toLowerCase(), state];
    const has = (row) =>
      columns.some(
        (it) =>
          !it.isFigure &&
          String(it.value(row) ?? '')
            .toLowerCase()
            .includes(wanted),
      );
    const rows = wanted ? state.rows.filter(has) : state.rows;
    const compare = by?.isFigure ? (a, b) => (a ?? -1) - (b ?? -1) : order.compare;
    return by ? rows.toSorted((a, b) => compare(by.value(a), by.value(b)) * (state.isDescending ? -1 : 1)) : rows;
  }

  function head(column) {
    const sorted = column === state.by ? (state.isDescending ? 'descending' : 'ascending') : null;
    return h(
      'th',
      { scope: 'col', class: column.isFigure && 'figure', 'aria-sort': sorted },
      column.title && h('button.plain', { onclick: sortBy(column) }, column.title),
    );
  }

  function content() {
    if (!state.rows.length) return none.cloneNode(true);
    const rows = matching();
    const pages = Math.max(1, Math.ceil(rows.length / PAGE_ROWS));
    const first = (state.page = Math.min(state.page, pages - 1)) * PAGE_ROWS;
    draw.inSight = rows.slice(first, first + PAGE_ROWS);
    const turn = (by, label) =>
      h(
        'button',
        {
          disabled: state.page + by < 0 || state.page + by >= pages,
          onclick: change(() => ({ page: state.page + by })),
        },
        label,
      );
    const oninput = change((event) => ({ filter: event.target.value, page: 0 }));
    return [
      (state.rows.length > 8 || state.filter) &&
        h('input', {
          type: 'search',
          value: state.filter,
          placeholder: `Filter ${noun}`,
          'aria-label': `Filter ${noun}`,
          oninput,
        }),
      h(
        'div.scroll',
        h(
          'table',
          h('thead', h('tr', columns.map(head))),
          h(
            'tbody',
            draw.inSight.map((row) =>
              h(
                'tr',
                columns.map((it) => h('td', { class: it.isFigure && 'figure' }, it.cell(row))),
              ),
            ),
          ),
        ),
      ),
      !rows.length && empty(`No ${noun} match`),
      pages > 1 &&
        h(
          'footer',
          h('span.muted', `${count(first + 1)}–${count(first + draw.inSight.length)} of ${count(rows.length)}`),
          turn(-1, 'Previous'),
          turn(1, 'Next'),
        ),
    ];
  }

  function draw(rows) {
    state.rows = rows;
    return h('div.listing', content());
  }
  draw.inSight = [];
  return draw;
}

export const byName = (names) => names.toSorted(order.compare);
