// Builds elements, and updates them in place. A string only ever becomes a text node.

const SVG_TAGS = new Set(['svg', 'path', 'line']);
/** Each element's event handlers, by property. */
const handlers = new WeakMap();

/** `h('a.big', {href, onclick}, ...children)`. Attributes and children that are null or false are left out. */
export function h(spec, ...rest) {
  const [tag, ...classes] = spec.split('.');
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS('http://www.w3.org/2000/svg', tag)
    : document.createElement(tag);
  const { class: more, style = {}, ...attributes } = rest[0]?.constructor === Object ? rest.shift() : {};
  node.classList.add(...classes, ...(more || '').split(' ').filter(Boolean));
  for (const [name, value] of Object.entries(style)) node.style.setProperty(name, value);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith('on')) {
      handlers.set(node, { ...handlers.get(node), [name]: value });
      node[name] = value;
    } else if (value != null && (value !== false || name.startsWith('aria-'))) {
      node.setAttribute(name, value === true && !name.startsWith('aria-') ? '' : value);
    }
  }
  node.append(...nodes(rest));
  return node;
}

/** What is left out keeps its place, so that its neighbours are not disturbed when it appears. */
function nodes(children) {
  const textOf = (child) => (child == null || child === false ? '' : String(child));
  return children.flat(Infinity).map((child) => (child instanceof Node ? child : new Text(textOf(child))));
}

/** Makes `parent` hold these children, and keeps the focus, selection and typed text of those that stay. */
export function fill(parent, ...children) {
  const [old, wanted] = [[...parent.childNodes], nodes(children)];
  wanted.forEach((node, at) => (old[at] ? update(old[at], node) : parent.append(node)));
  old.slice(wanted.length).forEach((node) => node.remove());
}

function update(old, wanted) {
  if (old.nodeName !== wanted.nodeName || old.dataset?.key !== wanted.dataset?.key) return old.replaceWith(wanted);
  if (old instanceof Text) {
    if (old.data !== wanted.data) old.data = wanted.data;
    return;
  }
  for (const name of old.getAttributeNames()) if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of wanted.attributes) {
    // The Content-Security-Policy forbids the attribute `style`, and allows the property.
    if (name === 'style') old.style.cssText = wanted.style.cssText;
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name in { ...handlers.get(old), ...handlers.get(wanted) }) old[name] = wanted[name];
  handlers.set(old, handlers.get(wanted));
  fill(old, [...wanted.childNodes]);
}

/** A form's `onsubmit`, which is given its fields by name. */
export function submitting(handle) {
  return (event) => {
    event.preventDefault();
    handle(Object.fromEntries(new FormData(event.target)), event.target);
  };
}
