// Draws nodes in their racks and zones.

import { h } from '../core/dom.js';
import { bytes, clock } from '../core/format.js';
import { icon } from '../parts/icons.js';
import { badge } from '../parts/layout.js';
import { byName } from '../parts/listing.js';
import { healthOf } from './map-health.js';

const ROLES = ['lookup', 'broker', 'bookie', 'metastore', 'autorecovery', 'compactor'];
/** Of a rack, until the user asks for all. Those that are not healthy are always shown. */
const FOLDED_NODES = 10;

function grouped(nodes, field) {
  const groups = Map.groupBy(nodes, (it) => it[field]);
  return byName([...groups.keys()]).map((name) => [name, groups.get(name)]);
}

/** Returns a function from nodes to the element. With `losses`, each part can be chosen as one to lose. */
export function zones(redraw, losses) {
  const unfolded = new Set();
  const choosing = (loss, label) => ({
    'aria-pressed': losses.has(loss),
    title: `What if ${label} fails?`,
    onclick: () => losses.toggle(loss),
  });

  function node(it) {
    const [tone] = healthOf([it]);
    const isLost = losses && [`zone=${it.zone}`, `rack=${it.zone}/${it.rack}`, `node=${it.name}`].some(losses.has);
    const detail = it.goneAt
      ? `since ${clock(it.goneAt).slice(0, 5)}`
      : it.available_bytes != null && `${bytes(it.available_bytes)} free`;
    const content = [
      icon(it.role),
      h(
        'span.name',
        h('b', it.name),
        h(
          'small',
          it.role,
          it.notes.map((note) => [' · ', h('em', note)]),
          detail && ` · ${detail}`,
        ),
      ),
      h('span.health', icon(tone), it.up ? 'Up' : it.goneAt ? 'Gone' : 'Down'),
    ];
    const looks = { class: `${tone} ${isLost ? 'imagined' : ''}` };
    return h(
      'li',
      losses && it.up
        ? h('button.node', { ...looks, ...choosing(`node=${it.name}`, it.name) }, content)
        : h('div.node', looks, content),
    );
  }

  function rack(zone, name, nodes) {
    const [place, all] = [
      `${zone}/${name}`,
      nodes.toSorted((a, b) => ROLES.indexOf(a.role) - ROLES.indexOf(b.role) || a.name.localeCompare(b.name)),
    ];
    const shown = all.filter((it, at) => unfolded.has(place) || at < FOLDED_NODES || healthOf([it])[0] !== 'ok');
    return h(
      'div.rack',
      name &&
        h(
          'h4',
          losses ? h('button.plain', choosing(`rack=${place}`, `rack ${place}`), `Rack ${name}`) : `Rack ${name}`,
        ),
      h('ul', shown.map(node)),
      shown.length < all.length &&
        h('button.link', { onclick: () => (unfolded.add(place), redraw()) }, `Show ${all.length - shown.length} more`),
    );
  }

  function zone([name, nodes]) {
    const [[tone, word], title] = [healthOf(nodes), name ? `Zone ${name}` : 'Zone unknown'];
    return h(
      'section.card.zone',
      { class: tone, 'aria-label': title },
      h('header', h('h3', title), badge(tone, word)),
      grouped(nodes, 'rack').map(([it, members]) => rack(name, it, members)),
      losses &&
        name &&
        tone !== 'bad' &&
        h('button.imagine', choosing(`zone=${name}`, `zone ${name}`), icon('bolt'), 'What if this zone fails?'),
    );
  }

  return (nodes) => h('div.zones', grouped(nodes, 'zone').map(zone));
}
