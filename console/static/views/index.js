// Which view each address shows, and under which section.

import { h } from '../core/dom.js';
import { heading } from '../parts/layout.js';
import { empty } from '../parts/states.js';
import { map } from './map.js';
import { findMessage, messages } from './messages.js';
import { migrations } from './migrations.js';
import { namespace } from './namespace.js';
import { repair } from './repair.js';
import { segments } from './segments.js';
import { streamGroup } from './stream-group.js';
import { streamTopic } from './streams.js';
import { subscription } from './subscription.js';
import { tenant } from './tenant.js';
import { tenants } from './tenants.js';
import { ofTopic } from './topic-frame.js';
import { topicOverview } from './topic.js';

const TOPIC = 'topics/*/*/*/*';

const unknown = () =>
  h(
    'div.stack',
    heading('Not found'),
    empty('The console has no such page', h('a', { href: '#/' }, 'Go to the start')),
  );

/** The server would refuse each of the view's requests, and note it in its audit log. */
function forOperators(title, view) {
  const why = (role) => `This is for superusers, and the role “${role}” is not one.`;
  return (page) =>
    page.caller.is_superuser
      ? view(page)
      : h('div.stack', heading(title), empty('You may not see this', why(page.caller.role), 'lock'));
}

export const VIEWS = [
  ['map', 'map', forOperators('Map', map)],
  ['tenants', 'tenants', tenants],
  ['tenants/*', 'tenants', tenant],
  ['tenants/*/*', 'tenants', namespace],
  [TOPIC, 'tenants', ofTopic('Overview', topicOverview)],
  [`${TOPIC}/segments`, 'tenants', ofTopic('Segments', segments)],
  [`${TOPIC}/messages`, 'messages', ofTopic('Messages', messages)],
  [`${TOPIC}/subscriptions/*`, 'tenants', subscription],
  ['streams/*/*/topics/*', 'tenants', streamTopic],
  ['streams/*/*/groups/*', 'tenants', streamGroup],
  ['messages', 'messages', findMessage],
  ['migrations', 'migrations', forOperators('Migrations', migrations)],
  ['repair', 'repair', forOperators('Repair', repair)],
  [null, null, unknown],
];
