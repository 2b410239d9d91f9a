// A line chart of the last few minutes, from the samples that this tab has taken.

import { fill, h } from '../core/dom.js';
import { clock, compact } from '../core/format.js';

const MIN_SPAN_MS = 20_000;
const MAX_SPAN_MS = 300_000;
/** A longer time without a sample is drawn as a gap. */
const MAX_GAP_MS = 30_000;
const MAX_HISTORIES = 64;

/** By subject, the least recently used first. A chart goes on where it was when the user comes back. */
const histories = new Map();

/** Adds a sample of a subject, and returns all that it has. */
export function record(subject, figures) {
  const time = Date.now();
  const samples = [
    ...(histories.get(subject) ?? []).filter((it) => time - it.time <= MAX_SPAN_MS),
    { ...figures, time },
  ];
  histories.delete(subject);
  histories.set(subject, samples);
  if (histories.size > MAX_HISTORIES) histories.delete(histories.keys().next().value);
  return samples;
}

/** A round number, with a round half, that is above the value. */
function ceiling(value, base) {
  const unit = base ** Math.floor(Math.log(Math.max(value, 1)) / Math.log(base));
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1) / unit));
  return [2, 3, 4, 6, 8, 10, 20].map((it) => it * power * unit).find((it) => it > value * 1.05 && it % 2 === 0);
}

function runsOf(samples) {
  const runs = [];
  samples.forEach((it, at) =>
    at && it.time - samples[at - 1].time <= MAX_GAP_MS ? runs.at(-1).push(it) : runs.push([it]),
  );
  return runs;
}

/** `series` has each line's label by its field in a sample. Returns a function from samples to the element. */
export function chart(title, series, format, { axis = compact, base = 1000 } = {}) {
  const fields = Object.keys(series);
  let samples, pointed;

  function content() {
    const end = samples.at(-1).time;
    const span = Math.max(MIN_SPAN_MS, end - samples[0].time);
    const top = ceiling(Math.max(...samples.flatMap((it) => fields.map((field) => it[field]))), base);
    const [x, y] = [(it) => 100 - (100 * (end - it.time)) / span, (value) => 100 - (100 * value) / top];
    const nearest = (best, it) => (Math.abs(x(it) - pointed) < Math.abs(x(best) - pointed) ? it : best);
    const shown = pointed == null ? samples.at(-1) : samples.reduce(nearest);
    const lines = (field) =>
      runsOf(samples).map((run) => {
        const points = run.map((it) => `${x(it).toFixed(2)} ${y(it[field]).toFixed(2)}`).join('L');
        return [`M${points}`, `M${x(run[0])} 100L${points}V100z`];
      });
    const point = (event) => {
      const { left, width } = event.currentTarget.getBoundingClientRect();
      pointed = event.type === 'pointerleave' ? null : (100 * (event.clientX - left)) / width;
      fill(event.currentTarget.closest('.chart'), content());
    };
    return [
      h('figcaption', h('h2', title), pointed != null && h('span.muted', clock(shown.time))),
      h(
        'dl.legend',
        fields.map((field, at) => h(`div.series${at}`, h('dt', series[field]), h('dd', format(shown[field])))),
      ),
      h(
        'div.frame',
        { 'aria-hidden': true },
        h(
          'div.y',
          [top, top / 2, 0].map((it) => h('span', axis(it))),
        ),
        h(
          'div.plot',
          { onpointermove: point, onpointerleave: point },
          h(
            'svg',
            { viewBox: '0 0 100 100', preserveAspectRatio: 'none' },
            [0, 50, 100].map((it) => h('line', { x1: 0, x2: 100, y1: it, y2: it })),
            fields.map((field, at) => [
              h(`path.area.series${at}`, {
                d: lines(field)
                  .map(([, area]) => area)
                  .join(''),
              }),
              h(`path.line.series${at}`, {
                d: lines(field)
                  .map(([line]) => line)
                  .join(''),
              }),
            ]),
          ),
          fields.map((field, at) =>
            h(`i.series${at}`, { style: { left: `${x(shown)}%`, top: `${y(shown[field])}%` } }),
          ),
        ),
        h('div.x', h('span', clock(end - span)), h('span', clock(end))),
      ),
    ];
  }

  return (latest) => {
    samples = latest;
    return h('figure.card.chart', { 'aria-label': title }, content());
  };
}
