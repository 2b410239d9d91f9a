// The user's credentials. They stay in this tab's sessionStorage, and leave it only as a header.

const KEY = 'geminga.authorization';

export const authorization = () => sessionStorage.getItem(KEY);
export const keep = (header) => sessionStorage.setItem(KEY, header);
export const forget = () => sessionStorage.removeItem(KEY);

export function bearer(token) {
  const bare = token.trim().replace(/^(token:|Bearer )/i, '');
  if (!/^[!-~]+$/.test(bare)) throw new Error('A token is one line of letters, digits and dots.');
  return `Bearer ${bare}`;
}

export function basic(user, password) {
  return `Basic ${btoa(String.fromCharCode(...new TextEncoder().encode(`${user}:${password}`)))}`;
}
