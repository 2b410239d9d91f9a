// One tenant: its traffic, and that of each namespace.

import { askEach, get } from '../core/api.js';
import { h } from '../core/dom.js';
import { plural, sentence } from '../core/format.js';
import { namespaceLink, namespacePath } from '../core/names.js';
import { link } from '../core/router.js';
import { record } from '../parts/chart.js';
import { card, heading, notice } from '../parts/layout.js';
import { byName, listing, text } from '../parts/listing.js';
import { live } from '../parts/live.js';
import { empty } from '../parts/states.js';
import { TRAFFIC_COLUMNS, total, trafficPanel } from '../parts/traffic.js';

const MAX_MEASURED_NAMESPACES = 100;

export function tenant(page, name) {
  const panel = trafficPanel();
  const table = listing({
    noun: 'namespaces',
    none: empty('No namespaces', 'Make one with “geminga namespaces create”.'),
    columns: [
      text(
        'Namespace',
        (it) => it.name,
        (it) => h('a.name', { href: namespaceLink(it.name) }, it.name),
      ),
      ...TRAFFIC_COLUMNS,
    ],
  });
  async function load(signal) {
    const names = byName(await get(namespacePath(name), { signal }));
    const ask = (it) => get(`${namespacePath(it)}/traffic`, { signal, query: { limit: 0 } });
    const answers = await askEach(names.slice(0, MAX_MEASURED_NAMESPACES), ask);
    const rows = names.map((it, at) => ({ name: it, figures: answers[at]?.value?.total, error: answers[at]?.error }));
    return { rows, samples: record(name, total(rows.map((it) => it.figures).filter(Boolean))) };
  }
  function show({ rows, samples }) {
    const failed = rows.filter((it) => it.error);
    return [
      failed.length > 0 &&
        notice(
          'warn',
          `The figures leave out ${plural(failed.length, 'namespace')}`,
          `${failed[0].name}: ${sentence(failed[0].error.message)}`,
        ),
      rows.length > MAX_MEASURED_NAMESPACES &&
        notice('info', `The figures are those of the first ${MAX_MEASURED_NAMESPACES} namespaces`),
      panel(samples),
      card('Namespaces', { note: 'Figures count the topics that a broker has loaded.' }, table(rows)),
    ];
  }
  return h('div.stack', heading(name, { trail: [['Tenants', link(['tenants'])]] }), live(page, { load, show }));
}
