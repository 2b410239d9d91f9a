// Every tenant, for a superuser; for any other role, what it has been granted.

import { PULSAR, REGION, askEach, get } from '../core/api.js';
import { h } from '../core/dom.js';
import { Topic, namespaceLink, namespacePath } from '../core/names.js';
import { card, heading, notice, tag } from '../parts/layout.js';
import { byName, listing, text } from '../parts/listing.js';
import { live } from '../parts/live.js';
import { empty } from '../parts/states.js';

const LIST_POLL_MS = 10_000;
const MAX_NAMED_NAMESPACES = 6;

const nameLink = (name) => h('a.name', { href: namespaceLink(name) }, name);

function all(page) {
  // Only the tenants that are in sight are asked for their namespaces.
  let known = new Map();
  function namespaces({ name }) {
    const { value, error } = known.get(name) ?? {};
    if (!value?.length) return h('span.muted', error?.message ?? (value ? 'None' : '…'));
    const more = value.length - MAX_NAMED_NAMESPACES;
    const links = byName(value)
      .slice(0, MAX_NAMED_NAMESPACES)
      .map((it) => h('a.tag', { href: namespaceLink(it) }, it.split('/')[1]));
    return h('div.row', links, more > 0 && h('span.muted', `and ${more} more`));
  }
  const table = listing({
    noun: 'tenants',
    none: empty('No tenants', 'Make one with “geminga tenants create”.'),
    columns: [
      text(
        'Tenant',
        (it) => it.name,
        (it) => nameLink(it.name),
      ),
      page.caller.is_region && text('Cluster', (it) => it.cluster),
      text('Namespaces', () => '', namespaces),
    ].filter(Boolean),
    onPage: () => node.reload(),
  });
  const node = live(page, {
    everyMs: LIST_POLL_MS,
    async load(signal) {
      const [names, routes] = await Promise.all([
        get(`${PULSAR}/tenants`, { signal }),
        page.caller.is_region ? get(`${REGION}/routes`, { signal }) : [],
      ]);
      const clusters = new Map(routes.map((it) => [it.name, it.cluster]));
      const rows = byName(names).map((name) => ({ name, cluster: clusters.get(name) }));
      table(rows);
      const asked = table.inSight.map((it) => it.name);
      const answers = await askEach(asked, (name) => get(namespacePath(name), { signal }));
      known = new Map(asked.map((name, at) => [name, answers[at]]));
      return rows;
    },
    show: (rows) => h('section.card', table(rows)),
  });
  return node;
}

function granted(page) {
  const table = listing({
    noun: 'grants',
    none: empty(
      'Nothing has been granted to this role',
      'A tenant’s admin can grant it a namespace or a topic.',
      'lock',
    ),
    columns: [
      text(
        'Name',
        (it) => it.name,
        (it) => h('a.name', { href: it.href }, it.name),
      ),
      text(
        'Kind',
        (it) => it.kind,
        (it) => tag(it.kind),
      ),
    ],
  });
  return live(page, {
    everyMs: null,
    load: (signal) => get(`${REGION}/caller`, { signal }),
    show: (caller) => [
      caller.is_truncated && notice('warn', 'This list is not whole', 'It is very long, or a cluster did not answer.'),
      card(
        `Granted to ${caller.role}`,
        { note: 'The tenants that it is an admin of, and where it may produce or consume.' },
        table([
          ...caller.tenants.map((name) => ({ name, kind: 'tenant', href: namespaceLink(name) })),
          ...caller.namespaces.map((name) => ({ name, kind: 'namespace', href: namespaceLink(name) })),
          ...caller.topics.map((name) => ({ name, kind: 'topic', href: Topic.parse(name).link() })),
        ]),
      ),
    ],
  });
}

export const tenants = (page) =>
  h('div.stack', heading('Tenants'), page.caller.is_superuser ? all(page) : granted(page));
