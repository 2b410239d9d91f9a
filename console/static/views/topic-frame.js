// What the views of a topic share: its heading and tabs, and whether it is partitioned.

import { get } from '../core/api.js';
import { h } from '../core/dom.js';
import { plural } from '../core/format.js';
import { Topic, namespaceLink } from '../core/names.js';
import { link } from '../core/router.js';
import { heading, tabs, tag } from '../parts/layout.js';
import { prepared } from '../parts/live.js';

/** Down to a tenant, or to one of its namespaces. */
export function trailTo(name) {
  const parts = name.split('/');
  return [
    ['Tenants', link(['tenants'])],
    ...parts.map((part, at) => [part, namespaceLink(parts.slice(0, at + 1).join('/'))]),
  ];
}

/** An audit may have other words where it does not know the topic. */
export function topicLink(name, ...rest) {
  return /^persistent:\/\/[^/]+\/[^/]+\/[^/]+$/.test(name)
    ? h('a', { href: Topic.parse(name).link(rest) }, name.replace('persistent://', ''))
    : name;
}

export const partitionsOf = async (topic, signal) => (await get(`${topic.path}/partitions`, { signal })).partitions;

export function statsOf(topic, partitions, signal, query) {
  return get(`${topic.path}/${partitions ? 'partitioned-stats' : 'stats'}`, { signal, query });
}

/** `view` gets the page, the topic and its number of partitions, and returns a list of elements. */
export function ofTopic(tab, view) {
  return (page, ...names) => {
    const [topic, tags] = [new Topic(...names), h('div.row')];
    const stored =
      topic.domain === 'persistent'
        ? [
            ['Segments', topic.link(['segments'])],
            ['Messages', topic.link(['messages'])],
          ]
        : [];
    const build = (partitions) => {
      if (partitions) tags.append(tag(plural(partitions, 'partition')));
      if (topic.whole) tags.append(h('a.tag', { href: topic.whole.link() }, 'All partitions'));
      return view(page, topic, partitions);
    };
    return h(
      'div.stack',
      heading(topic.local, { trail: trailTo(topic.namespace), tags: [!stored.length && tag(topic.domain), tags] }),
      tabs('Views of the topic', tab, [['Overview', topic.link()], ...stored]),
      prepared(page, (signal) => partitionsOf(topic, signal), build),
    );
  };
}
