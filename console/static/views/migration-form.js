// Plans a migration, shows the plan, and starts what was planned.

import { REGION, send } from '../core/api.js';
import { h, submitting } from '../core/dom.js';
import { bytes, count, duration, sentence } from '../core/format.js';
import { card, facts, field, notice } from '../parts/layout.js';
import { loading } from '../parts/states.js';

const MIB = 1 << 20;

export const bytesPerSecond = (mib) => (mib ? Math.round(mib * MIB) : null);

/** Without a value it may stay empty, for the server's default. */
export function rateField(value) {
  const input = {
    name: 'rate',
    type: 'number',
    min: 0.001,
    max: 1e6,
    step: 'any',
    placeholder: 'Default',
    required: value != null,
  };
  return field('Rate, in MiB a second', h('input', { ...input, value: value && Number((value / MIB).toFixed(3)) }));
}

export function migrationForm(page, onStart) {
  const outcome = h('div.stack');
  const say = (...content) => outcome.replaceChildren(...content);
  let planning = new AbortController();
  // A plan is for the fields as they were.
  const discard = () => (planning.abort(), say());

  async function start(order) {
    say(loading('Starting…'));
    try {
      await send('POST', `${REGION}/migrations`, { body: order });
      say();
      onStart();
    } catch (error) {
      say(notice('bad', 'It has not started', sentence(error.message)));
    }
  }

  function showPlan(plan, order) {
    if (plan.obstacles.length)
      return say(notice('bad', `${plan.scope} cannot move to ${plan.to}`, ...plan.obstacles.map(sentence)));
    say(
      h(
        'div.plan',
        facts(
          ['From', [...new Set(plan.namespaces.map((it) => it.from))].join(', ') || null],
          ['Namespaces', count(plan.namespaces.length)],
          ['Topics', count(plan.topics)],
          ['To copy', bytes(plan.bytes)],
          ['Estimate', `${duration(1000 * Math.max(1, plan.estimated_seconds))} at ${bytes(plan.bytes_per_second)}/s`],
        ),
        h('button.primary', { type: 'button', onclick: () => start(order) }, 'Start the migration'),
      ),
    );
  }

  const onsubmit = submitting(async ({ scope, to, rate }) => {
    planning.abort();
    planning = new AbortController();
    const [order, { signal }] = [{ scope: scope.trim(), to, bytes_per_second: bytesPerSecond(rate) }, planning];
    say(loading('Checking the target…'));
    try {
      showPlan(await send('POST', `${REGION}/migration-plans`, { body: order, signal }), order);
    } catch (error) {
      if (!signal.aborted) say(notice('bad', 'It cannot be planned', sentence(error.message)));
    }
  });

  const scope = {
    name: 'scope',
    required: true,
    value: page.query.scope,
    placeholder: 'acme, or acme/orders',
    autocomplete: 'off',
    spellcheck: 'false',
  };
  return card(
    'New migration',
    {},
    h(
      'form.stack',
      { onsubmit, oninput: discard },
      h(
        'div.fields',
        field('Tenant or namespace', h('input', scope)),
        field(
          'Target cluster',
          h(
            'select',
            { name: 'to', required: true },
            h('option', { value: '' }, 'Choose…'),
            page.caller.clusters.map((it) => h('option', it)),
          ),
        ),
        rateField(),
        h('button', 'Plan'),
      ),
      outcome,
    ),
  );
}
