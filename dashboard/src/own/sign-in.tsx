import type { JSX } from "preact";
import { useEffect, useState } from "preact/hooks";
import { ask } from "../api/ask";
import { Empty, Panel } from "../parts/basics";
import { t } from "../words";

export function NoKeys(): JSX.Element {
  return (
    <Empty>
      {t(
        "This gateway has no keys, so it cannot tell whose usage is whose. You can call it without one; ask its operator for your usage.",
      )}
    </Empty>
  );
}

export function SignIn({
  wasRefused,
  enter,
}: {
  wasRefused: boolean;
  enter: (key: string) => void;
}): JSX.Element {
  const [typed, setTyped] = useState("");
  const [hasKeys, setHasKeys] = useState(true);
  // Asked first, so that nobody hunts for a key where there are none.
  useEffect(() => {
    void ask("usage", {}).then(({ failure }) => setHasKeys(failure?.code !== "no_keys"));
  }, []);
  if (!hasKeys) return <NoKeys />;
  const submit = (event: Event) => {
    event.preventDefault();
    enter(typed.trim());
  };
  return (
    <Panel title={t("Your usage")} wide>
      <form class="form" onSubmit={submit}>
        <p>
          {t("Enter the key that your tools use. It stays in this tab, and is sent only to this gateway.")}
        </p>
        {wasRefused && (
          <p class="banner critical" role="alert">
            {t("The gateway refused this key. It may be mistyped, expired or revoked.")}
          </p>
        )}
        <label>
          {t("Your key")}
          {/* It has no name, so that no submission could put it in a URL. A header holds only ASCII. */}
          <input
            type="password"
            required
            pattern="\s*[!-~][ -~]*"
            autocomplete="off"
            onInput={(event) => setTyped(event.currentTarget.value)}
          />
        </label>
        <p class="actions">
          <button type="submit" class="primary">
            {t("Show my usage")}
          </button>
        </p>
      </form>
    </Panel>
  );
}
