import "uplot/dist/uPlot.min.css";
import "./styles/theme.css";
import "./styles/shell.css";
import "./styles/parts.css";
import "./styles/chart.css";
import "./styles/views.css";

import { type ComponentChildren, type JSX, render } from "preact";
import { useEffect, useErrorBoundary } from "preact/hooks";
import type { Alerts } from "./api/insight";
import type { Settings, Status } from "./api/live";
import { HISTORY_MS, LIVE_MS, useApi } from "./api/poll";
import { type Children, Empty } from "./parts/basics";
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
      <main class={`${view.name}-view`}>
        <h1 class="unseen">{t(view.label)}</h1>
        <Guard key={view.name}>
          <view.Page />
        </Guard>
      </main>
    </Gateway.Provider>
  );
}

/** A fault in one view leaves the others within reach. */
function Guard({ children }: Children): ComponentChildren {
  const [error] = useErrorBoundary(reportError);
  return error ? <Empty>{t("This view failed: {message}", { message: String(error) })}</Empty> : children;
}

function followInPlace(event: MouseEvent): void {
  const link = (event.target as Element).closest("a")?.getAttribute("href");
  if (!link?.startsWith("?") || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(link);
}

function show(): void {
  render(<App />, document.getElementById("app") ?? document.body);
}

applyPreferences();
addEventListener("click", followInPlace);
addEventListener("popstate", show);
addEventListener("preferences", show);
show();
