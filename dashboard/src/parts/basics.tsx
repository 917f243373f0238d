// The small pieces that every view is made of.

import type { ComponentChildren, JSX } from "preact";
import { type Failure, NO_ANSWER, NO_TOKEN } from "../api/ask";
import type { Loaded } from "../api/poll";
import { type Change, href } from "../state/place";
import { t, valueText } from "../words";

export type Children = { children?: ComponentChildren };
/** Each has a shape as well as a colour. */
export type Tone = "good" | "notice" | "warning" | "critical" | "quiet";

export function Link({
  to,
  children,
  ...rest
}: Children & { to: Change; class?: string; title?: string }): JSX.Element {
  return (
    <a href={href(to)} {...rest}>
      {children}
    </a>
  );
}

/** A name that narrows the page to itself. */
export function Narrow({ by, name }: { by: string; name: string }): JSX.Element {
  return (
    <Link to={{ [by]: name, id: null }} class="name" title={t("Show only {name}", { name })}>
      {valueText(by, name)}
    </Link>
  );
}

export function Badge({ tone, children }: Children & { tone: Tone }): JSX.Element {
  return <span class={`badge ${tone}`}>{children}</span>;
}

export function Panel({
  title,
  note,
  wide,
  children,
}: Children & { title: string; note?: ComponentChildren; wide?: boolean }): JSX.Element {
  return (
    <section class={wide ? "panel wide" : "panel"} aria-label={title}>
      <header>
        <h2>{title}</h2>
        {note && <span class="note">{note}</span>}
      </header>
      {children}
    </section>
  );
}

export function Empty({ children }: Children): JSX.Element {
  return <p class="empty">{children}</p>;
}

export function Meter({
  share,
  colour = "accent",
  mark,
}: {
  share: number;
  colour?: string;
  mark?: number;
}): JSX.Element {
  const width = (part: number) => `${Math.min(100, Math.max(0, part * 100 || 0))}%`;
  return (
    <span class="meter" aria-hidden="true">
      <i style={{ width: width(share), background: `var(--${colour})` }} />
      {mark !== undefined && <b style={{ left: width(mark) }} />}
    </span>
  );
}

export function Facts({ facts }: { facts: [string, ComponentChildren][] }): JSX.Element {
  return (
    <dl class="facts">
      {facts
        .filter(([, value]) => value != null && value !== false)
        .map(([label, value]) => (
          <div key={label}>
            <dt>{label}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}

/** Text in which `backticks` mark code. */
export function Prose({ text }: { text: string }): JSX.Element {
  return <>{text.split("`").map((part, index) => (index % 2 ? <code key={part}>{part}</code> : part))}</>;
}

/** Shows the data once there is some, and until then what is happening. */
export function Await<T>({
  loaded,
  children,
}: {
  loaded: Loaded<T>;
  children: (data: T) => ComponentChildren;
}): JSX.Element {
  const { data, failure, outdated } = loaded;
  if (data !== undefined)
    return (
      <div class="loaded" aria-busy={outdated === true}>
        {children(data)}
      </div>
    );
  if (!failure)
    return (
      <p class="empty loading wide" aria-busy="true">
        {t("Loading…")}
      </p>
    );
  return (
    <p class="empty wide" role="alert">
      {explained(failure)}
    </p>
  );
}

export function explained({ status, message }: Failure): string {
  if (status === NO_ANSWER) return t("The gateway did not answer.");
  return status === NO_TOKEN
    ? t("This needs an admin token.")
    : t("The gateway says: {message}", { message });
}
