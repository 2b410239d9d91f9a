// The map: each cluster's zones, racks and nodes, and the region's own.

import { REGION, get } from '../core/api.js';
import { fill, h } from '../core/dom.js';
import { link } from '../core/router.js';
import { clusterTabs, heading } from '../parts/layout.js';
import { live } from '../parts/live.js';
import { empty } from '../parts/states.js';
import { Roster, verdict } from './map-health.js';
import { whatIf } from './map-what-if.js';
import { zones } from './map-zones.js';

/** A browser has six connections to a server, and a cluster that is in trouble holds one up. */
const MAX_CLUSTERS_AT_ONCE = 4;

/** `cluster` is null for the region's own nodes. */
function site(page, cluster) {
  const [title, roster] = [cluster ? `Cluster ${cluster}` : 'Lookup service', Roster.of(cluster)];
  const [summary, losses] = [h('div.row'), cluster && whatIf(page, cluster, () => nodes.redraw())];
  const draw = zones(() => nodes.redraw(), losses);
  const nodes = live(page, {
    async load(signal) {
      try {
        const answer = await get(`${REGION}/${cluster ? 'nodes' : 'region-nodes'}`, { signal, query: { cluster } });
        fill(summary, verdict(roster.update(answer.nodes)));
      } catch (error) {
        fill(summary, verdict(null));
        throw error;
      }
    },
    show() {
      const forget = () => (roster.forgetGone(), nodes.reload());
      return [
        draw(roster.nodes),
        roster.nodes.some((it) => it.goneAt) &&
          h(
            'p.muted.gone',
            'A node that is gone has stopped or been removed since this tab saw it. ',
            h('button.link', { onclick: forget }, 'Forget those'),
          ),
      ];
    },
  });
  const repair = cluster && h('a', { href: link(['repair'], { cluster }) }, 'Copies and repair');
  return h(
    'section.site.stack',
    { 'aria-label': title },
    h('header', h('h2', title), summary, repair),
    nodes,
    losses?.node,
  );
}

export function map(page) {
  const {
    query: { cluster: chosen },
    caller: { clusters, is_region: isRegion },
  } = page;
  const shown = chosen && isRegion ? [chosen] : clusters.slice(0, MAX_CLUSTERS_AT_ONCE);
  return h(
    'div.stack',
    heading('Map', {
      note: 'Every node, where it stands, and whether it answers. Choose a zone, rack or node to see what its loss would do.',
    }),
    clusterTabs(page, 'map', chosen ?? 'Region', ['Region', link(['map'])]),
    shown.map((cluster) => site(page, cluster)),
    !chosen &&
      clusters.length > shown.length &&
      h('p.muted', `These are the first ${shown.length} clusters. The tabs above have all ${clusters.length}.`),
    !clusters.length && empty('The region has no cluster yet', 'Add one with “geminga clusters register”.'),
    isRegion && !chosen && site(page, null),
  );
}
