// Figures as text. What is unknown is a dash and never a zero.

export type Format = (value: number | null | undefined) => string;
export const UNKNOWN = "–";

function format(known: (value: number) => string): Format {
  return (value) => (value == null || !Number.isFinite(value) ? UNKNOWN : known(value));
}

function digits(value: number, most = 3): string {
  return Number(value.toPrecision(most)).toLocaleString("en", { maximumFractionDigits: 6 });
}

export const count = format((value) => Math.round(value).toLocaleString("en"));

export const amount = format((value) => {
  if (value >= 999.5e6) return `${digits(value / 1e9)}B`;
  if (value >= 999.5e3) return `${digits(value / 1e6)}M`;
  return value >= 9995
    ? `${digits(value / 1e3)}k`
    : value >= 100
      ? count(value)
      : digits(value, value < 10 ? 2 : 3);
});

export const duration = format((ms) => {
  if (ms >= 7.2e6) return `${digits(ms / 3.6e6, ms < 3.6e7 ? 2 : 3)} h`;
  if (ms >= 999.5e3) return `${digits(ms / 6e4)} min`;
  if (ms >= 999.5) return `${digits(ms / 1e3)} s`;
  return ms > 0 && ms < 0.1 ? "<0.1 ms" : `${digits(ms, ms < 10 ? 2 : 3)} ms`;
});

/** Rounding never turns a few into none, or nearly all into all. */
export const percent = format((share) => {
  if (share > 0 && share < 0.001) return "<0.1%";
  if (share >= 1) return `${count(share * 100)}%`;
  if (share > 0.999) return ">99.9%";
  return `${Number((share * 100).toFixed(share < 0.1 || share > 0.9 ? 1 : 0))}%`;
});

/** A large rise reads better as a factor. */
export const change = format((share) => {
  if (share >= 9) return share >= 999 ? ">1,000×" : `${digits(share + 1, 2)}×`;
  return share < -0.999 ? "−100%" : `${share < 0 ? "−" : "+"}${percent(Math.abs(share))}`;
});
export const money = format((value) => (value >= 100 ? count(value) : digits(value)));
/** For a bill or a budget, where three digits would not add up. */
export const cents = format((value) =>
  value.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 }),
);

export function estimated(text: string, isEstimate: boolean): string {
  return isEstimate && text !== UNKNOWN && text !== "0" ? `~${text}` : text;
}

export function seconds(time: string): number {
  return Date.parse(time) / 1e3;
}

/** `2026-03-01T06:00:30` in the reader's zone. */
export function localTime(at: number): string {
  const date = new Date(at * 1e3);
  const shifted = new Date(date.getTime() - date.getTimezoneOffset() * 6e4);
  return Number.isNaN(shifted.getTime()) ? "" : shifted.toISOString().slice(0, 19);
}

/** With the date unless it is today's. */
export function clock(time: number | string): string {
  const text = localTime(typeof time === "string" ? seconds(time) : time);
  const isToday = text.slice(0, 10) === localTime(Date.now() / 1e3).slice(0, 10);
  return text.slice(isToday ? 11 : 5).replace("T", " ");
}

/** With the year, for what may be far off. */
export function dated(time: string): string {
  return localTime(seconds(time)).slice(0, 16).replace("T", " ");
}

export function zone(): string {
  const hours = -new Date().getTimezoneOffset() / 60;
  return hours === 0 ? "UTC" : `UTC${hours < 0 ? "−" : "+"}${Math.abs(hours)}`;
}

export function sum(values: number[]): number {
  return values.reduce((total, value) => total + value, 0);
}
