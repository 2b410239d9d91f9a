// Keeps the view in step with the address's hash, such as #/tenants/acme?filter=x.

import { queryString } from './api.js';

export function link(parts, query) {
  return `#/${parts.map(encodeURIComponent).join('/')}${queryString(query)}`;
}

/** Goes there, and draws the view anew even if it is there already. */
export function go(hash) {
  if (location.hash !== hash) history.pushState(null, '', hash);
  dispatchEvent(new HashChangeEvent('hashchange'));
}

function read() {
  const [, path, query] = /^#?([^?]*)(.*)$/s.exec(location.hash);
  try {
    return [path.split('/').filter(Boolean).map(decodeURIComponent), Object.fromEntries(new URLSearchParams(query))];
  } catch {
    return [[path], {}];
  }
}

/**
 * `views` has rows of a pattern, a section and a view. In a pattern `*` is a name, and null matches everything.
 * A view gets the page and those names, and returns its element. The page's signal ends when the user leaves it.
 */
export function follow(views, { caller, signal, show }) {
  let visit = new AbortController();
  function draw() {
    visit.abort();
    visit = new AbortController();
    const [parts, query] = read();
    if (!parts.length) {
      history.replaceState(null, '', link([caller.is_superuser ? 'map' : 'tenants']));
      return draw();
    }
    const fits = (pattern) =>
      pattern.length === parts.length && pattern.every((it, at) => it === '*' || it === parts[at]);
    const [pattern, section, view] = views.find(([it]) => it === null || fits(it.split('/')));
    // It notes a choice in the address, and leaves the view as it is.
    const note = (changes) => history.replaceState(null, '', link(parts, Object.assign(query, changes)));
    const names = parts.filter((_, at) => pattern?.split('/')[at] === '*');
    show(section, view({ caller, query, note, signal: visit.signal }, ...names));
  }
  addEventListener('hashchange', draw, { signal });
  signal.addEventListener('abort', () => visit.abort());
  draw();
}
