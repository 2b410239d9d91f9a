// Which nodes there are, and how well a group of them is.

import { plural } from '../core/format.js';
import { badge } from '../parts/layout.js';

/** These are listed only while they are up. */
const FLEETING_ROLES = ['broker', 'autorecovery', 'compactor', 'lookup'];
const WORRYING_NOTES = ['leaving', 'read-only', 'draining', 'unregistered'];
const REMEMBERED_MS = 3_600_000;

const rosters = new Map();
const keyOf = (node) => `${node.role}/${node.id ?? node.name}`;

/** A cluster's nodes, with those that this tab has seen and the cluster no longer lists. */
export class Roster {
  nodes = [];

  static of(cluster) {
    if (!rosters.has(cluster)) rosters.set(cluster, new Roster());
    return rosters.get(cluster);
  }

  update(listed) {
    const [earlier, now] = [new Map(this.nodes.map((it) => [keyOf(it), it])), Date.now()];
    // The broker that answers this time may never have heard where a metastore node stands.
    const placed = (node, { name, zone, rack } = node) => (node.zone ? node : { ...node, name, zone, rack });
    const current = listed.map((it) => placed(it, earlier.get(keyOf(it))));
    listed.forEach((it) => earlier.delete(keyOf(it)));
    const gone = [...earlier.values()].filter(
      (it) => FLEETING_ROLES.includes(it.role) && now - (it.goneAt ?? now) < REMEMBERED_MS,
    );
    this.nodes = [...current, ...gone.map((it) => ({ goneAt: now, ...it, up: false, notes: [] }))];
    return this.nodes;
  }

  forgetGone() {
    this.nodes = this.nodes.filter((it) => !it.goneAt);
  }
}

/** A tone, and the word for it. */
export function healthOf(nodes) {
  if (nodes.every((it) => !it.up)) return ['bad', 'Down'];
  if (nodes.some((it) => !it.up || it.notes.some((note) => WORRYING_NOTES.includes(note)))) return ['warn', 'Degraded'];
  return ['ok', 'Healthy'];
}

/** Of a whole cluster; null if it does not answer. */
export function verdict(nodes) {
  if (!nodes) return badge('bad', 'No answer');
  const down = nodes.filter((it) => !it.up).length;
  const dead = [...Map.groupBy(nodes, (it) => it.zone)]
    .filter(([zone, all]) => zone && healthOf(all)[0] === 'bad')
    .map(([zone]) => zone);
  if (dead.length)
    return badge('bad', dead.length > 1 ? `Zones ${dead.join(', ')} are down` : `Zone ${dead[0]} is down`);
  if (down) return badge('warn', `${down} of ${plural(nodes.length, 'node')} down`);
  return badge(healthOf(nodes)[0], `${plural(nodes.length, 'node')} up`);
}
