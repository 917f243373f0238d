import type { JSX } from "preact";
import { useContext } from "preact/hooks";
import { NO_ANSWER, NO_TOKEN } from "../api/poll";
import { Gateway } from "../state/gateway";
import { go, href } from "../state/place";
import { isChinese, prefer, preferences } from "../state/preferences";
import { VIEWS, type View } from "../views";
import { t, term } from "../words";
import { count } from "../words/format";

export function Header({ shown }: { shown: View }): JSX.Element {
  const { status, alerts } = useContext(Gateway);
  const counts: Record<string, number | undefined> = {
    queue: status.data?.queued,
    alerts: alerts.data?.firing.length,
  };
  const isDark = preferences.theme === "dark";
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
      <button
        type="button"
        lang={isChinese() ? "en" : "zh-Hans"}
        onClick={() => prefer("language", isChinese() ? "en" : "zh")}
      >
        {isChinese() ? "EN" : "中文"}
      </button>
      <button
        type="button"
        class="theme"
        aria-label={t("Dark theme")}
        aria-pressed={isDark}
        onClick={() => prefer("theme", isDark ? "light" : "dark")}
      />
    </header>
  );
}

/** What is wrong with the gateway itself, which every view must say. */
export function Banners(): JSX.Element {
  const { data, failure } = useContext(Gateway).status;
  if (failure?.status === NO_TOKEN) return <SignIn />;
  const ledger = data?.ledger;
  const texts = [
    failure &&
      (failure.status === NO_ANSWER
        ? t("Disconnected from the gateway. These are the last figures that it gave; retrying.")
        : t("The gateway says: {message}", { message: failure.message })),
    data?.draining && t("The gateway is shutting down."),
    ledger &&
      ledger.state !== "ok" &&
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
    </>
  );
}

function SignIn(): JSX.Element {
  return (
    <p class="banner critical" role="alert">
      {t("The admin token is missing or no longer valid. Give it as the password, with any user name.")}{" "}
      <button type="button" class="primary" onClick={() => location.reload()}>
        {t("Sign in")}
      </button>
    </p>
  );
}
