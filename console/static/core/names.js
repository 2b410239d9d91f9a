// Names of namespaces and topics, as paths of the admin API and as links of the console.

import { PULSAR, Refusal } from './api.js';
import { link } from './router.js';

export const pathOf = (...parts) => parts.map(encodeURIComponent).join('/');
export const namespacePath = (name) => `${PULSAR}/namespaces/${pathOf(...name.split('/'))}`;
export const namespaceLink = (name) => link(['tenants', ...name.split('/')]);

export class Topic {
  constructor(domain, tenant, namespace, local) {
    Object.assign(this, {
      domain,
      local,
      namespace: `${tenant}/${namespace}`,
      parts: [domain, tenant, namespace, local],
    });
    this.name = `${domain}://${this.namespace}/${local}`;
    this.path = `${PULSAR}/${pathOf(...this.parts)}`;
  }

  /** Reads a name as clients do: in full, as tenant/namespace/topic, or bare for one in public/default. */
  static parse(text) {
    const [, domain = 'persistent', rest] = /^(?:((?:non-)?persistent):\/\/)?(.*)$/s.exec(text);
    const parts = text.includes('/') ? rest.split('/') : ['public', 'default', rest];
    if (parts.length === 3 && parts.every(Boolean)) return new Topic(domain, ...parts);
    throw new Refusal(400, `“${text}” is not a topic’s name. Write tenant/namespace/topic.`);
  }

  partition(index) {
    return Topic.parse(`${this.name}-partition-${index}`);
  }

  /** The partitioned topic, if this has the name of a partition. */
  get whole() {
    const [, name] = /^(.*[^/])-partition-\d+$/s.exec(this.name) ?? [];
    return name ? Topic.parse(name) : null;
  }

  link(rest = [], query = {}) {
    return link(['topics', ...this.parts, ...rest], query);
  }

  /** Pulsar's API decodes a subscription's name twice. */
  subscriptionPath(name) {
    return `${this.path}/subscription/${pathOf(pathOf(name).replaceAll('.', '%2E'))}`;
  }
}
