// The developers' page, on the gateway port: what one key has used, and why its requests took their time.

import "../styles/theme.css";
import "../styles/shell.css";
import "../styles/parts.css";
import "../styles/accounts.css";

import { type JSX, render } from "preact";
import { useEffect, useState } from "preact/hooks";
import { Guard } from "../parts/guard";
import { Preferences } from "../parts/preferences";
import { applyPreferences } from "../state/preferences";
import { t } from "../words";
import { Account } from "./account";
import { keep, kept } from "./key";
import { SignIn } from "./sign-in";

function App(): JSX.Element {
  const [key, setKey] = useState(kept);
  const [wasRefused, setRefused] = useState(false);
  const change = (next: string | null, isRefusal = false) => {
    keep(next);
    setKey(next);
    setRefused(isRefusal);
  };
  useEffect(() => {
    document.title = `${t("Your usage")} · tokenweir`;
  });
  return (
    <>
      <header class="top own">
        <span class="brand">
          <img src="page/icon.svg" alt="" width="24" height="24" />
          tokenweir
        </span>
        <span class="spacer" />
        {key && (
          <button type="button" onClick={() => change(null)}>
            {t("Forget the key")}
          </button>
        )}
        <Preferences />
      </header>
      <main class="own">
        <h1 class="unseen">{t("Your usage")}</h1>
        <Guard key={key}>
          {key ? (
            <Account secret={key} refused={() => change(null, true)} />
          ) : (
            <SignIn wasRefused={wasRefused} enter={change} />
          )}
        </Guard>
      </main>
    </>
  );
}

function show(): void {
  render(<App />, document.getElementById("app") ?? document.body);
}

applyPreferences();
addEventListener("preferences", show);
show();
