// The pieces that views are laid out with. A tone is `ok`, `warn`, `bad` or `info`, and always comes with its icon.

import { h } from '../core/dom.js';
import { link } from '../core/router.js';
import { icon } from './icons.js';

/** `trail` has a name and a link for each level above. */
export function heading(title, { trail = [], note, tags, actions } = {}) {
  return h(
    'header.heading',
    h(
      'div',
      trail.length > 0 &&
        h(
          'nav.trail',
          { 'aria-label': 'Levels above' },
          trail.map(([name, href]) => h('a', { href }, name)),
        ),
      h('div.row', h('h1', title), tags),
      note && h('p.muted', note),
    ),
    h('div.row', actions),
  );
}

export function card(title, { note, actions }, ...content) {
  return h(
    'section.card',
    { 'aria-label': title },
    h('header', h('div', h('h2', title), note && h('p.muted', note)), h('div.row', actions)),
    content,
  );
}

export const badge = (tone, text) => h('span.badge', { class: tone }, icon(tone), text);
export const tag = (text) => h('span.tag', text);
export const field = (label, control) => h('label.field', h('span', label), control);

export function notice(tone, title, ...detail) {
  return h(
    'div.notice',
    { class: tone, role: tone === 'bad' ? 'alert' : 'status' },
    icon(tone),
    h(
      'div',
      h('b', title),
      detail.map((it) => it && h('p', it)),
    ),
  );
}

/** Each is a label, a value, and perhaps a remark and a tone. */
export function tiles(...each) {
  return h(
    'dl.tiles',
    each.map(([label, value, remark, tone]) =>
      h('div', { class: tone }, h('dt', tone && icon(tone), label), h('dd', value), remark && h('dd.remark', remark)),
    ),
  );
}

/** Labels and values, without those that have none. */
export function facts(...each) {
  return h(
    'dl.facts',
    each.filter(([, value]) => value != null).map(([label, value]) => h('div', h('dt', label), h('dd', value))),
  );
}

export function tabs(label, current, each) {
  return h(
    'nav.tabs',
    { 'aria-label': label },
    each.map(([name, href]) => h('a', { href, 'aria-current': name === current ? 'page' : null }, name)),
  );
}

export function progress(label, share) {
  const percent = Math.floor(100 * Math.min(1, Math.max(0, share || 0)));
  return h(
    'div.progress',
    { role: 'progressbar', 'aria-label': label, 'aria-valuenow': percent },
    h('div', { style: { width: `${percent}%` } }),
  );
}

/** Links to the same section for each of a region's clusters. */
export function clusterTabs({ caller }, section, current, ...first) {
  const each = caller.clusters.map((cluster) => [cluster, link([section], { cluster })]);
  return each.length > 1 && tabs('Clusters', current, [...first, ...each]);
}
