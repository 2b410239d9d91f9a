// Numbers, sizes and times, in words.

const whole = new Intl.NumberFormat('en', { maximumFractionDigits: 0 });
const rounded = new Intl.NumberFormat('en', { maximumSignificantDigits: 3 });
const short = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });
const two = (number) => String(number).padStart(2, '0');

export const count = (number) => whole.format(number);
export const compact = (number) => short.format(number);
export const rate = (number) => `${number < 100 ? rounded.format(Math.round(number * 10) / 10) : count(number)}/s`;
export const plural = (number, noun, many = `${noun}s`) => `${count(number)} ${number === 1 ? noun : many}`;
/** Pulsar writes a client's with a slash before it. */
export const address = (text) => text.replace(/^\//, '');
export const sum = (items, figure) => items.reduce((total, item) => total + figure(item), 0);

export function bytes(number) {
  const power = Math.min(5, Math.max(0, Math.floor(Math.log2(number) / 10)));
  const scaled = number / 1024 ** power;
  return `${power && scaled < 100 ? rounded.format(scaled) : count(scaled)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'][power]}`;
}

export function duration(ms) {
  const [size, unit] = [
    [86_400_000, 'd'],
    [3_600_000, 'h'],
    [60_000, 'min'],
    [1000, 's'],
  ].find(([it]) => ms >= it) ?? [1, 'ms'];
  return `${rounded.format(Math.round((ms / size) * 10) / 10)} ${unit}`;
}

/** In the browser's time zone, like those below. */
export function clock(ms) {
  const it = new Date(ms);
  return `${two(it.getHours())}:${two(it.getMinutes())}:${two(it.getSeconds())}`;
}

export function moment(ms) {
  const it = new Date(ms);
  return `${it.getFullYear()}-${two(it.getMonth() + 1)}-${two(it.getDate())} ${clock(ms)}`;
}

export const thousandths = (ms) => `.${String(Math.floor(ms % 1000)).padStart(3, '0')}`;

export function ago(ms) {
  const past = Date.now() - ms;
  if (!ms) return 'never';
  return past < 2000 ? 'just now' : `${duration(past < 60_000 ? Math.round(past / 1000) * 1000 : past)} ago`;
}

/** The servers' reasons begin in lower case, and have no full stop. */
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1) + (/[.!?]$/.test(text) ? '' : '.');
