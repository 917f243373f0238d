import "uplot/dist/uPlot.min.css";
import "./styles/theme.css";
import "./styles/shell.css";
import "./styles/parts.css";
import "./styles/chart.css";
import "./styles/views.css";
import "./styles/accounts.css";

import { type JSX, render } from "preact";
import { useEffect } from "preact/hooks";
import type { Alerts } from "./api/insight";
import type { Settings, Status } from "./api/live";
import { HISTORY_MS, isStale, LIVE_MS, useApi } from "./api/poll";
import { Guard } from "./parts/guard";
import { Banners, Header } from "./parts/header";
import { Toolbar } from "./parts/toolbar";
import { Gateway } from "./state/gateway";
import { go, param, timed } from "./state/place";
import { applyPreferences } from "./state/preferences";
import { VIEWS } from "./views";
import { t } from "./words";

function App(): JSX.Element {
  const status = useApi<Status>("status", LIVE_MS);
  const settings = useApi<Settings>("dashboard", HISTORY_MS);
  const alerts = useApi<Alerts>(timed("alerts"), HISTORY_MS);
  const view = VIEWS.find(({ name }) => name === param("view")) ?? VIEWS[0];
  useEffect(() => {
    document.title = `${t(view.label)} · tokenweir`;
  });
  return (
    <Gateway.Provider value={{ status, settings, alerts }}>
      <Header shown={view} />
      <Toolbar />
      <Banners />
      <main class={`${view.name}-view`} data-stale={isStale(status) || undefined}>
        <h1 class="unseen">{t(view.label)}</h1>
        <Guard key={view.name}>
          <view.Page />
        </Guard>
      </main>
    </Gateway.Provider>
  );
}

function followInPlace(event: MouseEvent): void {
  const link = (event.target as Element).closest("a")?.getAttribute("href");
  if (!link?.startsWith("?") || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(link);
}

/** Never at once: a drawing that removes a focused field fires its blur, whose handler may ask for another. */
function show(): void {
  queueMicrotask(() => render(<App />, document.getElementById("app") ?? document.body));
}

applyPreferences();
addEventListener("click", followInPlace);
addEventListener("popstate", show);
addEventListener("preferences", show);
show();
