// The range and the filters, which hold for every view.

import type { JSX } from "preact";
import { useContext, useEffect, useRef, useState } from "preact/hooks";
import { address } from "../api/ask";
import { isStale, SELDOM_MS, useApi } from "../api/poll";
import type { RequestList } from "../api/records";
import { Gateway } from "../state/gateway";
import {
  askedRange,
  between,
  DIMENSIONS,
  during,
  endsNow,
  filters,
  go,
  href,
  param,
  timed,
} from "../state/place";
import { type Phrase, t, term, valueText } from "../words";
import { clock, localTime, seconds, zone } from "../words/format";
import { Badge, type Children, Link } from "./basics";
import { valueIn } from "./record";

const SPANS: Record<string, Phrase> = {
  "5m": "Last 5 minutes",
  "15m": "Last 15 minutes",
  "1h": "Last hour",
  "6h": "Last 6 hours",
  "24h": "Last 24 hours",
  "7d": "Last 7 days",
  "30d": "Last 30 days",
};

export function Toolbar(): JSX.Element {
  const [form, setForm] = useState<"range" | "filter" | null>(null);
  const { status } = useContext(Gateway);
  const { data, failure } = status;
  const [from, to] = askedRange();
  const { since = "" } = during();
  const span = endsNow() && Object.hasOwn(SPANS, since) ? since : "";
  const choose = (value: string) =>
    value === "custom" ? setForm("range") : go(href({ since: value, from: null, to: null }));
  const close = () => setForm(null);
  return (
    <div class="toolbar">
      <select
        aria-label={t("Time range")}
        value={span}
        onChange={(event) => choose(event.currentTarget.value)}
      >
        {!span && (
          <option value="">
            {Number.isNaN(from) ? since : `${clock(from)} – ${endsNow() ? t("now") : clock(to)}`}
          </option>
        )}
        {Object.entries(SPANS).map(([value, label]) => (
          <option key={value} value={value}>
            {t(label)}
          </option>
        ))}
        <option value="custom">{t("Custom range…")}</option>
      </select>
      {filters().map(([name, value]) => (
        <Link key={name} to={{ [name]: null }} class="chip" title={t("Remove this filter")}>
          <span class="note">{term("dimension", name)}</span>{" "}
          <span class="name">{valueText(name, value) || t("none")}</span> ×
        </Link>
      ))}
      <button
        type="button"
        aria-expanded={form === "filter"}
        onClick={() => setForm(form === "filter" ? null : "filter")}
      >
        + {t("Filter")}
      </button>
      <span class="spacer" />
      {data?.observe && <Badge tone="notice">{t("Observing only")}</Badge>}
      <span class="note minor">
        {data && !failure && !isStale(status) && endsNow() && <i class="pulse" />}
        {[data?.gateway, zone()].filter(Boolean).join(" · ")}
      </span>
      <label class="switch">
        <input
          type="checkbox"
          checked={param("smooth") === "1"}
          onChange={(event) => go(href({ smooth: event.currentTarget.checked ? "1" : null }))}
        />
        {t("Smooth")}
      </label>
      {!Number.isNaN(from + to) && <CopyLink />}
      {form === "range" && <RangeForm close={close} />}
      {form === "filter" && <FilterForm close={close} />}
    </div>
  );
}

/** "The last 15 minutes" means something else to the next reader, so the link names its times. */
function CopyLink(): JSX.Element {
  const [copied, setCopied] = useState<string | null>(null);
  const copy = async () => {
    const link = address(href(between(...askedRange())));
    try {
      await navigator.clipboard.writeText(link);
      setCopied(location.href);
      setTimeout(() => setCopied(null), 2000);
    } catch {
      // Only https and localhost have a clipboard.
      prompt(t("Copy link"), link);
    }
  };
  return (
    <button type="button" onClick={copy}>
      {copied === location.href ? t("Copied") : t("Copy link")}
    </button>
  );
}

type FormProps = Children & { close: () => void; link: (field: (name: string) => string) => string };

/** Applying it goes to the `link` that its fields make. */
function Form({ close, link, children }: FormProps): JSX.Element {
  const form = useRef<HTMLFormElement>(null);
  useEffect(() => form.current?.querySelector<HTMLElement>("input, select")?.focus(), []);
  const submit = (event: Event) => {
    event.preventDefault();
    const fields = new FormData(event.currentTarget as HTMLFormElement);
    go(link((name) => String(fields.get(name))));
    close();
  };
  return (
    <form class="fields" ref={form} onSubmit={submit} onKeyDown={({ key }) => key === "Escape" && close()}>
      {children}
      <button type="submit" class="primary">
        {t("Apply")}
      </button>
      <button type="button" onClick={close}>
        {t("Cancel")}
      </button>
    </form>
  );
}

function RangeForm({ close }: { close: () => void }): JSX.Element {
  const [[from, to]] = useState(askedRange);
  return (
    <Form close={close} link={(field) => href(between(seconds(field("from")), seconds(field("to"))))}>
      <label>
        {t("From")}{" "}
        <input type="datetime-local" name="from" step="1" required defaultValue={localTime(from)} />
      </label>
      <label>
        {t("To")} <input type="datetime-local" name="to" step="1" required defaultValue={localTime(to)} />
      </label>
    </Form>
  );
}

function FilterForm({ close }: { close: () => void }): JSX.Element {
  const [dimension, setDimension] = useState("tenant");
  const recent = useApi<RequestList>(`${timed("requests")}&limit=300`, SELDOM_MS).data?.requests ?? [];
  const tags = new Set(recent.flatMap((record) => Object.keys(record.tags).map((name) => `tag:${name}`)));
  const values = new Set(recent.map((record) => valueIn(record, dimension)).filter(Boolean));
  const link: FormProps["link"] = (field) =>
    href({ [dimension === "tag" ? `tag:${field("tag").trim()}` : dimension]: field("value").trim() });
  return (
    <Form close={close} link={link}>
      <select
        aria-label={t("Dimension")}
        value={dimension}
        onChange={(event) => setDimension(event.currentTarget.value)}
      >
        {[...DIMENSIONS.slice(0, 7), ...tags, "tag", ...DIMENSIONS.slice(7)].map((name) => (
          <option key={name} value={name}>
            {term("dimension", name)}
          </option>
        ))}
      </select>
      {dimension === "tag" && (
        <input name="tag" required aria-label={t("Tag name")} placeholder={t("Tag name")} />
      )}
      <input name="value" list="values" autocomplete="off" aria-label={t("Value")} placeholder={t("Value")} />
      <datalist id="values">
        {[...values].map((value) => (
          <option key={value} value={value} />
        ))}
      </datalist>
    </Form>
  );
}
