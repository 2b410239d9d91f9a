// What stands around every view: navigation, the user, the theme and the keyboard.

import { h } from './core/dom.js';
import { link } from './core/router.js';
import * as session from './core/session.js';
import { icon } from './parts/icons.js';

const THEME_KEY = 'geminga.theme';
const root = document.documentElement;
root.dataset.theme = localStorage.getItem(THEME_KEY) ?? '';

function switchTheme() {
  const isDark = root.dataset.theme
    ? root.dataset.theme === 'dark'
    : matchMedia('(prefers-color-scheme: dark)').matches;
  root.dataset.theme = isDark ? 'light' : 'dark';
  localStorage.setItem(THEME_KEY, root.dataset.theme);
}

function sections({ is_superuser: isOperator, is_region: isRegion }) {
  return [
    isOperator && ['map', 'Map'],
    ['tenants', 'Tenants'],
    ['messages', 'Messages'],
    isOperator && isRegion && ['migrations', 'Migrations'],
    isOperator && ['repair', 'Repair'],
  ].filter(Boolean);
}

/** `/` goes to the view's first filter or search field. */
function onKey(event) {
  const field = document.querySelector('main input[type=search], main input:not([type])');
  if (event.key !== '/' || event.ctrlKey || event.metaKey || !field || event.target.matches('input, select')) return;
  event.preventDefault();
  field.focus();
}

export function shell(caller, { signal, signIn, signOut }) {
  const main = h('main', { tabindex: -1 });
  const links = sections(caller).map(([name, title]) =>
    h('a', { href: link([name]), 'data-section': name }, icon(name), title),
  );
  const [leave, leaving] = session.authorization() ? [signOut, 'Sign out'] : [signIn, 'Sign in'];
  const side = h(
    'aside',
    h(
      'a.brand',
      { href: '#/' },
      h('img', { src: 'logo.svg', alt: '' }),
      h('span', h('b', 'Geminga'), h('small', caller.is_region ? 'Region' : `Cluster ${caller.clusters[0]}`)),
    ),
    h('nav', { 'aria-label': 'Sections' }, links),
    h(
      'footer',
      h('button.plain', { onclick: switchTheme }, icon('theme'), 'Light or dark'),
      caller.role && h('button.plain', { onclick: leave }, icon('leave'), leaving),
      h('p.who', icon('user'), h('span', caller.role ?? 'No authentication')),
      h('small', `Version ${caller.version}`),
    ),
  );
  document.addEventListener('keydown', onKey, { signal });

  function show(section, content) {
    for (const it of links) it.ariaCurrent = it.dataset.section === section ? 'page' : null;
    main.replaceChildren(content);
    document.title = `${main.querySelector('h1')?.textContent ?? 'Console'} · Geminga`;
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  return {
    node: h('div.shell', h('button.skip', { onclick: () => main.focus() }, 'Skip to the content'), side, main),
    show,
  };
}
