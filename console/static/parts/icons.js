// Line icons, each one path in a square of 16.

import { h } from '../core/dom.js';

const RING = 'M8 1.75a6.25 6.25 0 1 0 0 12.5 6.25 6.25 0 0 0 0-12.5z';
const PATHS = {
  ok: `${RING}M5.3 8.2l1.9 1.9 3.5-3.9`,
  warn: 'M8 2l6.5 11.5h-13zM8 6.5v3.2M8 11.6v.1',
  bad: 'M5.4 1.75h5.2l3.65 3.65v5.2l-3.65 3.65H5.4L1.75 10.6V5.4zM6 6l4 4M10 6l-4 4',
  info: `${RING}M8 7.5V11M8 5.1v.1`,
  check: 'M3.5 8.5l3 3 6-7',
  cross: 'M4 4l8 8M12 4l-8 8',
  lock: 'M3.5 7h9v7h-9zM5.5 7V4.5a2.5 2.5 0 0 1 5 0V7',
  map: 'M2 2h5v5H2zM9 2h5v5H9zM2 9h5v5H2zM9 9h5v5H9z',
  tenants: 'M8 2l6 3-6 3-6-3zM2 8l6 3 6-3M2 11l6 3 6-3',
  messages: 'M7 2.25a4.75 4.75 0 1 0 0 9.5 4.75 4.75 0 0 0 0-9.5zM10.5 10.5L14 14',
  migrations: 'M2 5h11M10.5 2.5L13 5l-2.5 2.5M14 11H3M5.5 8.5L3 11l2.5 2.5',
  repair: 'M8 1.75l5.25 2V8c0 3-2.2 5.2-5.25 6.25C4.95 13.2 2.75 11 2.75 8V3.75zM8 5.5v4.5M5.75 7.75h4.5',
  theme: 'M13.5 9.5A6 6 0 0 1 6.5 2.5a6 6 0 1 0 7 7z',
  user: 'M8 2.25a2.75 2.75 0 1 0 0 5.5 2.75 2.75 0 0 0 0-5.5zM2.75 14c.4-2.7 2.5-4 5.25-4s4.85 1.3 5.25 4',
  leave: 'M6.5 2.5H3v11h3.5M7 8h7M11.5 5.5L14 8l-2.5 2.5',
  broker: 'M1.5 8h3l2-5 3 10 2-5h3',
  bookie: 'M3 4c0-2.7 10-2.7 10 0s-10 2.7-10 0v8c0 2.7 10 2.7 10 0V4M3 8c0 2.7 10 2.7 10 0',
  metastore: 'M8 1.75l5.5 3v6.5l-5.5 3-5.5-3v-6.5zM2.5 4.75L8 8l5.5-3.25M8 8v6.25',
  lookup: `${RING}M10.5 5.5L9 9l-3.5 1.5L7 7z`,
  bolt: 'M9 1.5L3.5 9H8l-1 5.5L12.5 7H8z',
  arrow: 'M2.5 8h11M9.5 4l4 4-4 4',
  again: 'M13.25 8A5.25 5.25 0 1 1 11.5 4.1M12 1.5v3H9',
  clock: `${RING}M8 4.75V8l2.25 1.5`,
  filter: 'M2 3h12L9.5 8.5V13l-3-1.5v-3z',
  skip: 'M3.5 3.5L10 8l-6.5 4.5zM12.5 3.5v9',
  send: 'M14 2L2 6.5l5 2.5 2.5 5zM14 2L7 9',
  empty: 'M2 9l2-6h8l2 6v4H2zM2 9h3.5l1 1.5h3l1-1.5H14',
};
PATHS.autorecovery = PATHS.repair;
PATHS.compactor = PATHS.filter;

export function icon(name) {
  return h('svg.icon', { viewBox: '0 0 16 16', 'aria-hidden': true }, h('path', { d: PATHS[name] ?? PATHS.info }));
}
