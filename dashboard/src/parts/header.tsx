import type { JSX } from "preact";
import { useContext } from "preact/hooks";
import { NO_ANSWER, NO_TOKEN } from "../api/ask";
import type { OperatorChange } from "../api/live";
import { Gateway } from "../state/gateway";
import { go, href } from "../state/place";
import { VIEWS, type View } from "../views";
import { t, term } from "../words";
import { clock, count } from "../words/format";
import { Preferences } from "./preferences";

export function Header({ shown }: { shown: View }): JSX.Element {
  const { status, alerts } = useContext(Gateway);
  const counts: Record<string, number | undefined> = {
    queue: status.data?.queued,
    alerts: alerts.data?.firing.length,
  };
  const search = (event: Event) => {
    event.preventDefault();
    const id = String(new FormData(event.currentTarget as HTMLFormElement).get("id")).trim();
    if (id) go(href({ view: "requests", id }));
  };
  return (
    <header class="top">
      <a class="brand" href="?">
        <img src="icon.svg" alt="" width="24" height="24" />
        tokenweir
      </a>
      <nav>
        {VIEWS.map(({ name, label }) => (
          <a key={name} href={href({ view: name })} aria-current={name === shown.name ? "page" : undefined}>
            {t(label)}
            {Boolean(counts[name]) && <span class={`count ${name}`}>{count(counts[name])}</span>}
          </a>
        ))}
      </nav>
      <search>
        <form onSubmit={search}>
          <input
            type="search"
            name="id"
            aria-label={t("Request or trace id")}
            placeholder={t("Request or trace id")}
          />
        </form>
      </search>
      <Preferences />
    </header>
  );
}

/** What is wrong with the gateway itself, which every view must say. */
export function Banners(): JSX.Element {
  const { data, failure, overdue, readAt } = useContext(Gateway).status;
  if (failure?.status === NO_TOKEN) return <SignIn cause={failure.message} />;
  const ledger = data?.ledger;
  const texts = [
    overdue &&
      !failure &&
      (readAt
        ? t("The gateway has not answered since {time}. It may be frozen, and these figures are from then.", {
            time: clock(readAt),
          })
        : t("The gateway did not answer.")),
    failure &&
      (failure.status === NO_ANSWER
        ? t("Disconnected from the gateway. These are the last figures that it gave; retrying.")
        : t("The gateway says: {message}", { message: failure.message })),
    data?.draining && t("The gateway is shutting down."),
    data?.reload_error &&
      t("The config was not reloaded, and the old one stays: {error}", { error: data.reload_error }),
    data?.fleet?.error &&
      t("Tenants' limits are not shared between the gateways: {error}", { error: data.fleet.error }),
    ledger?.state === "restored" && `${t("The ledger had to be put back.")} ${ledger.last_error ?? ""}`,
    ledger &&
      !["ok", "restored"].includes(ledger.state) &&
      `${t("The ledger is {state}, so recent requests may be missing.", { state: term("ledger", ledger.state) })} ${ledger.last_error ?? ""}`,
  ];
  return (
    <>
      {texts.map(
        (text) =>
          text && (
            <p key={text} class="banner critical" role="alert">
              {text}
            </p>
          ),
      )}
      {data && data.changes.length > 0 && (
        <p class="banner notice" role="status">
          {t("Changed by operators: {changes}", { changes: data.changes.map(spelled).join("; ") })}
        </p>
      )}
    </>
  );
}

/** As the config would have it. */
function spelled({ key, value }: OperatorChange): string {
  if (typeof value === "boolean") return `${key} = ${value}`;
  const [[kind, name] = ["", ""], ...settings] = Object.entries(value);
  const texts = settings.map(([setting, to]) => `${setting} = ${to ?? t("none")}`);
  return `${term("dimension", kind)} ${name}: ${texts.join(", ")}`;
}

function SignIn({ cause }: { cause: string }): JSX.Element {
  return (
    <p class="banner critical" role="alert">
      {t("Sign in with an admin token as the password, under any name.")} <span class="note">{cause}</span>{" "}
      <button type="button" class="primary" onClick={() => location.reload()}>
        {t("Sign in")}
      </button>
    </p>
  );
}
