// What to do with a gateway that has had no request yet.

import type { JSX } from "preact";
import { useContext } from "preact/hooks";
import type { Engines } from "../../api/live";
import { LIVE_MS, useApi } from "../../api/poll";
import { Link, Panel, Prose } from "../../parts/basics";
import { quoted, Snippet } from "../../parts/snippet";
import { Gateway } from "../../state/gateway";
import { t } from "../../words";

const DEFAULT_URL = "http://127.0.0.1:8400";

export function useIsUnused(): boolean {
  const { status, settings } = useContext(Gateway);
  // A ledger that cannot be read has no first request either.
  const isIdle = status.data?.ledger.state === "ok" && status.data.queued + status.data.in_flight === 0;
  return isIdle && settings.data?.first_request_at === null;
}

export function FirstSteps(): JSX.Element {
  const known = useContext(Gateway).settings.data?.gateway_url;
  const engines = useApi<Engines>("engines", LIVE_MS).data?.engines;
  const ready = engines?.find(({ healthy }) => healthy);
  const url = known ?? DEFAULT_URL;
  const body = JSON.stringify({
    model: ready?.models?.[0] ?? "MODEL",
    messages: [{ role: "user", content: "Hello" }],
  });
  return (
    <Panel title={t("No request has come yet")} wide>
      <ol class="steps">
        {engines && !ready && (
          <li>
            <Prose text={t("No engine answers. Start it, or correct `--upstream`.")} />{" "}
            <Link to={{ view: "engines" }}>{t("Engines")}</Link>
          </li>
        )}
        <li>
          {t("Send a request through the gateway. It shows here within seconds.")}
          <Snippet
            label={
              known
                ? t("A first request")
                : t(
                    "A first request, if the gateway is at its default address. It prints its own at its start.",
                  )
            }
            text={`curl ${quoted(`${url}/v1/chat/completions`)} -H 'content-type: application/json' -d ${quoted(body)}`}
          />
        </li>
        <li>
          <Prose
            text={t("Give your clients `{url}/v1` as their base URL, in place of the engine's.", { url })}
          />
        </li>
        <li>
          <Prose
            text={t(
              "To tell callers apart, have them send `x-weir-tenant`, or give each a key. Once there are keys, every request needs one.",
            )}
          />{" "}
          <Link to={{ view: "keys" }}>{t("Keys")}</Link>
        </li>
      </ol>
      <p class="note">
        <Prose text={t("To see an incident on simulated engines first, run `tokenweir demo`.")} />
      </p>
    </Panel>
  );
}
